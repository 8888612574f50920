"""PettingZoo parallel environments as one Gymnasium vector env, with a row per agent per copy."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from supersuit_next import _aliases, wrappers
from supersuit_next._by_agent import ByAgent
from supersuit_next._concat import concat_vec_envs
from supersuit_next._core.errors import EnvError, StepTimeoutError, VecEnvError, WorkerError
from supersuit_next._core.infos import InfoBatch, batch_infos, unbatch_infos
from supersuit_next._core.options import Options
from supersuit_next._envs.batched import BatchedEnv, BatchedResult
from supersuit_next._evaluate.play import evaluate
from supersuit_next._evaluate.results import Estimate, Evaluation
from supersuit_next._fast.direct.check import (
    DirectDriveDifference,
    DirectDriveReport,
    check_direct_drive,
)
from supersuit_next._policies.frozen.policy import FrozenPolicy
from supersuit_next._policies.players import Policy
from supersuit_next._policies.pool import OpponentPool
from supersuit_next._policies.random import RandomPolicy
from supersuit_next._resume import pickles as _pickles
from supersuit_next._vector.constructors import (
    ConcatVecEnv,
    ProcConcatVecEnv,
    make_vec,
    pettingzoo_env_to_vec_env,
)
from supersuit_next._vector.copies import Stepping
from supersuit_next._vector.form import ReadyBatch, ReadyTeams
from supersuit_next._vector.seat_view import SeatView
from supersuit_next._vector.team_view import TeamView
from supersuit_next._vector.teams import TeamsVecEnv, make_teams
from supersuit_next._vector.turn_based import TurnBasedVecEnv, make_turn_based
from supersuit_next._vector.vector_env import MultiAgentVecEnv

__all__ = [
    "BatchedEnv",
    "BatchedResult",
    "ByAgent",
    "ConcatVecEnv",
    "DirectDriveDifference",
    "DirectDriveReport",
    "EnvError",
    "Estimate",
    "Evaluation",
    "FrozenPolicy",
    "InfoBatch",
    "MultiAgentVecEnv",
    "OpponentPool",
    "Options",
    "Policy",
    "ProcConcatVecEnv",
    "RandomPolicy",
    "ReadyBatch",
    "ReadyTeams",
    "SeatView",
    "StepTimeoutError",
    "Stepping",
    "TeamView",
    "TeamsVecEnv",
    "TurnBasedVecEnv",
    "VecEnvError",
    "WorkerError",
    "batch_infos",
    "check_direct_drive",
    "concat_vec_envs",
    "evaluate",
    "make_teams",
    "make_turn_based",
    "make_vec",
    "pettingzoo_env_to_vec_env",
    "unbatch_infos",
    "wrappers",
]

_pickles.use_public_names(__name__)
_sys.meta_path += [_aliases.AliasFinder(), _pickles.MovedModules()]

if _typing.TYPE_CHECKING:
    from supersuit_next import compat as compat, sb3 as sb3, skrl as skrl, torchrl as torchrl
    from supersuit_next.compat import (
        DeprecatedWrapper as DeprecatedWrapper,
        concat_vec_envs_v1 as concat_vec_envs_v1,
        gym_vec_env_v0 as gym_vec_env_v0,
        pettingzoo_env_to_vec_env_v1 as pettingzoo_env_to_vec_env_v1,
        stable_baselines3_vec_env_v0 as stable_baselines3_vec_env_v0,
        stable_baselines_vec_env_v0 as stable_baselines_vec_env_v0,
        vectorize_aec_env_v0 as vectorize_aec_env_v0,
    )
    from supersuit_next.compat._preprocessing import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Load the trainers' modules and SuperSuit's names when they are first asked for."""
        if name in ("compat", "sb3", "skrl", "torchrl") or _aliases.is_alias(f"{__name__}.{name}"):
            return _importlib.import_module(f"{__name__}.{name}")
        if not name.rpartition("_v")[2].isdecimal() and name != "DeprecatedWrapper":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.compat"), name)
