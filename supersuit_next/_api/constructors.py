"""The ways to make a `MultiAgentVecEnv`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, Unpack

from supersuit_next._api.sources import EnvKwargs, EnvSource
from supersuit_next._api.start import start_engine
from supersuit_next._api.vector_env import MultiAgentVecEnv, around
from supersuit_next._envs.building import check_kind, unwrap
from supersuit_next._util.arguments import brief, count
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._util.limits import available_cores
from supersuit_next._util.options import Options, read_options


def make_vec(
    env: EnvSource,
    num_copies: int = 1,
    *,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> MultiAgentVecEnv:
    """Make a vector env with a row per agent per copy. No copy is reset or stepped yet.

    Args:
        env: A factory, a list of factories (one per copy), a registry id, an env module, or an
            instance to clone. A factory returns a `ParallelEnv`, a `gymnasium.Env`, or a one-copy
            vector env of this library. Prefer it to an instance: a clone of a first-party env is
            built anew from its constructor's arguments, and loses later edits.
        num_copies: How many instances of the env to run.
        num_workers: How many processes to spread them over, at most one per copy. 0 keeps them in
            this process, and `"auto"` times a throwaway copy and chooses. No result depends on it.
        env_kwargs: The factory's arguments: a dict, or one per copy. Each env gets its own deep
            copy of them.
        **options: See `Options`.
    """
    return MultiAgentVecEnv(start_engine(env, num_copies, num_workers, env_kwargs, options))


def pettingzoo_env_to_vec_env(env: Any, **options: Unpack[Options]) -> MultiAgentVecEnv:
    """Make a one-copy vector env around that very instance. Nothing is pickled.

    Its options pass on to `concat_vec_envs`, and to any constructor whose factory returns it.
    """
    settings = read_options(options)
    check_kind(unwrap(env)[0], "The env")
    if settings.on_failure == "restart" or settings.backend == "ray":
        raise VecEnvValueError(
            "One instance in this process can be neither rebuilt nor moved. Give on_failure and "
            "backend to concat_vec_envs, or use make_vec with a factory."
        )
    return around(env, options)


class ConcatVecEnv(MultiAgentVecEnv):
    """The copies that `env_fns` make, in this process. See `Options` for the options."""

    def __init__(self, env_fns: Iterable[Callable[[], Any]], **options: Unpack[Options]) -> None:
        super().__init__(start_engine(_listed(env_fns), 1, 0, None, options))


class ProcConcatVecEnv(MultiAgentVecEnv):
    """The copies that `env_fns` make, spread over worker processes. The counts need not divide.

    Args:
        env_fns: A factory for each copy.
        num_workers: None is one for each core that this process may use, or for each copy.
        **options: See `Options`.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        num_workers: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        workers = available_cores() if num_workers is None else num_workers
        count("num_workers", workers, least=1)
        super().__init__(start_engine(_listed(env_fns), 1, workers, None, options))


def _listed(env_fns: Any) -> list[Any]:
    if isinstance(env_fns, str) or not isinstance(env_fns, Iterable):
        raise VecEnvTypeError(
            f"Expected a list with a factory for each copy, got {brief(env_fns)}. For copies of "
            "one factory, use make_vec(factory, num_copies)."
        )
    return list(env_fns)
