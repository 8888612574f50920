"""PettingZoo parallel environments as one Gymnasium vector env, with a row per agent per copy."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from supersuit_next._direct import DirectDriveDifference, DirectDriveReport, check_direct_drive
from supersuit_next._errors import EnvError, StepTimeoutError, VecEnvError, WorkerError
from supersuit_next._infos import InfoBatch, batch_infos, unbatch_infos
from supersuit_next._make.constructors import (
    ConcatVecEnv,
    ProcConcatVecEnv,
    concat_vec_envs,
    make_vec,
    pettingzoo_env_to_vec_env,
)
from supersuit_next._options import Options
from supersuit_next._vector_env import MultiAgentVecEnv, ReadyBatch

__all__ = [
    "ConcatVecEnv",
    "DirectDriveDifference",
    "DirectDriveReport",
    "EnvError",
    "InfoBatch",
    "MultiAgentVecEnv",
    "Options",
    "ProcConcatVecEnv",
    "ReadyBatch",
    "StepTimeoutError",
    "VecEnvError",
    "WorkerError",
    "batch_infos",
    "check_direct_drive",
    "concat_vec_envs",
    "make_vec",
    "pettingzoo_env_to_vec_env",
    "unbatch_infos",
]

if _TYPE_CHECKING:
    from supersuit_next import compat as compat
    from supersuit_next import sb3 as sb3
    from supersuit_next.compat import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Load `sb3`, `compat` and SuperSuit's names when they are first asked for."""
        if name in ("compat", "sb3"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name.startswith("_") or not name.rpartition("_v")[2].isdecimal():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.compat"), name)
