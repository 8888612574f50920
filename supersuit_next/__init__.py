"""PettingZoo parallel environments as one Gymnasium vector env, with a row per agent per copy."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from supersuit_next import wrappers
from supersuit_next._api.constructors import (
    ConcatVecEnv,
    ProcConcatVecEnv,
    make_vec,
    pettingzoo_env_to_vec_env,
)
from supersuit_next._api.policy import Policy
from supersuit_next._api.teams.env import ReadyTeams, TeamsVecEnv, make_teams
from supersuit_next._api.teams.view import TeamView
from supersuit_next._api.vector_env import MultiAgentVecEnv, ReadyBatch
from supersuit_next._concat import concat_vec_envs
from supersuit_next._data.infos import InfoBatch, batch_infos, unbatch_infos
from supersuit_next._envs.direct import DirectDriveDifference, DirectDriveReport, check_direct_drive
from supersuit_next._evaluate import Estimate, Evaluation, evaluate
from supersuit_next._util.errors import EnvError, StepTimeoutError, VecEnvError, WorkerError
from supersuit_next._util.options import Options

__all__ = [
    "ConcatVecEnv",
    "DirectDriveDifference",
    "DirectDriveReport",
    "EnvError",
    "Estimate",
    "Evaluation",
    "InfoBatch",
    "MultiAgentVecEnv",
    "Options",
    "Policy",
    "ProcConcatVecEnv",
    "ReadyBatch",
    "ReadyTeams",
    "StepTimeoutError",
    "TeamView",
    "TeamsVecEnv",
    "VecEnvError",
    "WorkerError",
    "batch_infos",
    "check_direct_drive",
    "concat_vec_envs",
    "evaluate",
    "make_teams",
    "make_vec",
    "pettingzoo_env_to_vec_env",
    "unbatch_infos",
    "wrappers",
]

# Where pickles from an earlier layout look for results and errors.
for _old, _kind in {
    "_infos": InfoBatch,
    "_vector_env": ReadyBatch,
    "_errors": VecEnvError,
    "_teams": ReadyTeams,
    "_teams.env": ReadyTeams,
    "_direct": DirectDriveReport,
    "_direct.check": DirectDriveReport,
}.items():
    _sys.modules[f"{__name__}.{_old}"] = _sys.modules[_kind.__module__]

if _typing.TYPE_CHECKING:
    from supersuit_next import compat as compat, sb3 as sb3
    from supersuit_next.compat import (
        DeprecatedWrapper as DeprecatedWrapper,
        action_lambda_v1 as action_lambda_v1,
        agent_indicator_v0 as agent_indicator_v0,
        black_death_v3 as black_death_v3,
        clip_actions_v0 as clip_actions_v0,
        clip_reward_v0 as clip_reward_v0,
        color_reduction_v0 as color_reduction_v0,
        concat_vec_envs_v1 as concat_vec_envs_v1,
        delay_observations_v0 as delay_observations_v0,
        dtype_v0 as dtype_v0,
        flatten_v0 as flatten_v0,
        frame_skip_v0 as frame_skip_v0,
        frame_stack_v1 as frame_stack_v1,
        frame_stack_v2 as frame_stack_v2,
        gym_vec_env_v0 as gym_vec_env_v0,
        max_observation_v0 as max_observation_v0,
        nan_noop_v0 as nan_noop_v0,
        nan_random_v0 as nan_random_v0,
        nan_zeros_v0 as nan_zeros_v0,
        normalize_obs_v0 as normalize_obs_v0,
        observation_lambda_v0 as observation_lambda_v0,
        pad_action_space_v0 as pad_action_space_v0,
        pad_observations_v0 as pad_observations_v0,
        pettingzoo_env_to_vec_env_v1 as pettingzoo_env_to_vec_env_v1,
        reshape_v0 as reshape_v0,
        resize_v1 as resize_v1,
        reward_lambda_v0 as reward_lambda_v0,
        scale_actions_v0 as scale_actions_v0,
        stable_baselines3_vec_env_v0 as stable_baselines3_vec_env_v0,
        stable_baselines_vec_env_v0 as stable_baselines_vec_env_v0,
        sticky_actions_v0 as sticky_actions_v0,
        vectorize_aec_env_v0 as vectorize_aec_env_v0,
    )
else:

    def __getattr__(name: str) -> object:
        """Load `sb3`, `compat` and SuperSuit's names when they are first asked for."""
        if name in ("compat", "sb3"):
            return _importlib.import_module(f"{__name__}.{name}")
        if not name.rpartition("_v")[2].isdecimal() and name not in ("DeprecatedWrapper", "vector"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.compat"), name)
