"""SuperSuit's functions that make vector envs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from supersuit_next._core import pickling
from supersuit_next._core.arguments import brief, choose, count
from supersuit_next._core.errors import VecEnvTypeError, import_extra
from supersuit_next._core.limits import count_copies
from supersuit_next._vector.sources import factories
from supersuit_next.compat._old_names import no_tensorflow
from supersuit_next.compat._shell import copies_in
from supersuit_next.compat._vector_classes import (
    ConcatVecEnv,
    MarkovVectorEnv,
    ProcConcatVec,
    shell_of,
)

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

    from supersuit_next.compat._sb3 import SB3VecEnvWrapper


def pettingzoo_env_to_vec_env_v1(parallel_env: Any) -> MarkovVectorEnv:
    """That very env as a vector env with a row per agent, and SuperSuit's contract.

    The spaces are one row's, a finished game is reset in the same step, and the infos are a list
    in which a finished agent has `"terminal_observation"`.
    """
    return MarkovVectorEnv(parallel_env)


@overload
def concat_vec_envs_v1(
    vec_env: Any,
    num_vec_envs: int,
    num_cpus: int = 0,
    base_class: Literal["gymnasium"] = "gymnasium",
) -> ConcatVecEnv | ProcConcatVec: ...
@overload
def concat_vec_envs_v1(
    vec_env: Any,
    num_vec_envs: int,
    num_cpus: int = 0,
    base_class: Literal["stable_baselines3"] = ...,
) -> SB3VecEnvWrapper: ...
def concat_vec_envs_v1(
    vec_env: Any, num_vec_envs: int, num_cpus: int = 0, base_class: str = "gymnasium"
) -> ConcatVecEnv | ProcConcatVec | SB3VecEnvWrapper:
    """Run clones of an env, with SuperSuit's contract. `reset(seed=s)` gives copy `i` `s + i`.

    Args:
        vec_env: What `pettingzoo_env_to_vec_env_v1` or this function gave, a one-copy vector env
            of this library, whose options are kept, a parallel env, a Gymnasium env, or a function
            that makes one. One that has several copies gives that many for each clone.
        num_vec_envs: How many clones to run.
        num_cpus: How many workers to use. 0 and 1 mean this process.
        base_class: `"stable_baselines3"` gives an SB3 `VecEnv`.
    """
    if isinstance(base_class, str) and base_class == "stable_baselines":
        raise no_tensorflow('base_class="stable_baselines"', 'base_class="stable_baselines3"')
    if choose("base_class", base_class, ("gymnasium", "stable_baselines3")) != "gymnasium":
        from supersuit_next.compat._sb3 import SB3VecEnvWrapper  # before anything is started

        return SB3VecEnvWrapper(concat_vec_envs_v1(vec_env, num_vec_envs, num_cpus))
    if hasattr(vec_env, "env_method") and hasattr(vec_env, "step_wait"):
        raise VecEnvTypeError(
            f"{type(vec_env).__name__} is for Stable-Baselines3, and cannot be cloned. Pass the "
            'env without it, with base_class="stable_baselines3", and wrap the result.'
        )
    sources = copies_in(vec_env) * count_copies("num_vec_envs", num_vec_envs)
    workers = min(count("num_cpus", num_cpus, least=0), num_vec_envs)
    if workers > 1:
        return shell_of(ProcConcatVec, sources, workers)
    return shell_of(ConcatVecEnv, sources, 0)


def gym_vec_env_v0(
    env: gymnasium.Env[Any, Any], num_envs: int, multiprocessing: bool = False
) -> SyncVectorEnv | AsyncVectorEnv:
    """Clones of a Gymnasium env in Gymnasium's own `SyncVectorEnv` or `AsyncVectorEnv`."""
    clones = _gymnasium_clones(env, num_envs)
    return AsyncVectorEnv(clones) if multiprocessing else SyncVectorEnv(clones)


def stable_baselines3_vec_env_v0(
    env: gymnasium.Env[Any, Any], num_envs: int, multiprocessing: bool = False
) -> VecEnv:
    """Clones of a Gymnasium env in SB3's own `DummyVecEnv` or `SubprocVecEnv`."""
    sb3 = import_extra("stable_baselines3.common.vec_env", "sb3")
    kind: Callable[..., VecEnv] = sb3.SubprocVecEnv if multiprocessing else sb3.DummyVecEnv
    return kind(_gymnasium_clones(env, num_envs))


def vec_env_args(env: Any, num_envs: int) -> tuple[list[Callable[[], Any]], Space[Any], Space[Any]]:
    """The arguments of `ConcatVecEnv` for so many clones of `env`: factories, and its spaces."""
    example = env() if callable(env) else env
    return _clones(env, num_envs), example.observation_space, example.action_space


def _gymnasium_clones(env: Any, num_envs: int) -> list[Callable[[], Any]]:
    if not isinstance(env, gymnasium.Env) and not callable(env):
        raise VecEnvTypeError(
            f"Expected a gymnasium.Env, got {brief(env)}. For a PettingZoo env, use "
            "pettingzoo_env_to_vec_env_v1 and concat_vec_envs_v1."
        )
    return _clones(env, num_envs)


def _clones(env: Any, num_envs: int) -> list[Callable[[], Any]]:
    number = count_copies("num_envs", num_envs)
    return [partial(_clone, _Source(env), is_alone=number == 1)] * number


class _Source:
    """An env or factory that Gymnasium or SB3 may send to a worker, with the env's edits."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __reduce__(self) -> tuple[Any, ...]:
        return _Source, (pickling.Pickled(pickling.dumps(self.env)),)


def _clone(source: _Source, *, is_alone: bool) -> Any:
    clone = factories(source.env, 1, None, local=True)[0]()
    if isinstance(clone, gymnasium.Env) and not is_alone:  # or they might all play the same games
        clone.np_random = np.random.default_rng()
    return clone
