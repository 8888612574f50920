"""Stable-Baselines3's `VecEnv`, with a row per agent per copy. It needs the `sb3` extra."""

from typing import TYPE_CHECKING

from supersuit_next._core.errors import import_extra
from supersuit_next._resume import pickles as _pickles

if not TYPE_CHECKING:
    import_extra("stable_baselines3", "sb3")

from supersuit_next.sb3._adapter import SB3VecEnv, make_vec
from supersuit_next.sb3._checkpoints import load_checkpoint, save_checkpoint
from supersuit_next.sb3._learn import learn

__all__ = ["SB3VecEnv", "learn", "load_checkpoint", "make_vec", "save_checkpoint"]

_pickles.use_public_names(__name__)
