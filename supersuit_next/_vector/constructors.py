"""The constructors, and the one way from their arguments to a running engine."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Unpack

from supersuit_next._backends.in_process import InProcess
from supersuit_next._backends.processes.pool import Processes
from supersuit_next._backends.protocol import Backend
from supersuit_next._backends.ray.pool import Actors
from supersuit_next._core.arguments import brief, count
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.limits import available_cores, count_copies
from supersuit_next._core.options import Options, Settings, read_options
from supersuit_next._engine.engine import Engine
from supersuit_next._envs.building import check_kind, unwrap
from supersuit_next._resume.engine import ResumableEngine
from supersuit_next._vector.auto import choose_workers
from supersuit_next._vector.loop_variables import shared_loop_variable
from supersuit_next._vector.sources import EnvKwargs, EnvSource, factories, is_batched_env
from supersuit_next._vector.vector_env import MultiAgentVecEnv, around

_WORKERS = "num_workers=1 or more (to make_vec or ProcConcatVecEnv), or num_cpus=2 or more"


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
            vector env of this library. A clone has the edits that were made to its instance. A
            factory that needs a `num_copies` argument makes a `BatchedEnv`, which holds many
            copies.
        num_copies: How many instances of the env to run.
        num_workers: How many processes to spread them over, at most one per copy. 0 keeps them in
            this process, and `"auto"` times a throwaway copy and chooses. No result depends on it.
        env_kwargs: The factory's arguments: a dict, or one per copy. Each env gets its own deep
            copy of them. In this process, a bare handle, such as a lock or a file, is shared.
        **options: See `Options`.
    """
    return MultiAgentVecEnv(start_engine(env, num_copies, num_workers, env_kwargs, options))


def pettingzoo_env_to_vec_env(env: Any, **options: Unpack[Options]) -> MultiAgentVecEnv:
    """Make a one-copy vector env around that very instance. Nothing is pickled.

    Its options pass on to `concat_vec_envs`, and to any constructor whose factory returns it.
    """
    settings = read_options(options)
    check_kind(unwrap(env)[0], "The env")
    needs_workers = settings.backend == "ray" or settings.step_timeout is not None
    if settings.on_failure == "restart" or needs_workers:
        raise VecEnvValueError(
            "One instance in this process can be neither rebuilt, moved nor stopped. Give "
            "on_failure and backend to concat_vec_envs, and step_timeout too, or use make_vec with "
            "a factory."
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


def start_engine(
    env: Any,
    num_copies: Any,
    num_workers: Any,
    env_kwargs: Any,
    options: Mapping[str, Any],
    teams: Any = None,
    *,
    turn_based: bool = False,
) -> Engine:
    """Build the copies. The arguments are `make_vec`'s, and `teams` is a `TeamRule` or None."""
    settings = read_options(options)
    stays = num_workers in (0, "auto") and settings.on_failure != "restart" and not env_kwargs
    if is_given := is_batched_env(env) and stays and num_copies in (1, env.num_copies):
        env, num_copies, num_workers = (lambda num_copies, batch=env: batch), env.num_copies, 0
    num_copies = _count_copies(env, num_copies)
    if isinstance(env, list | tuple) and (name := shared_loop_variable(env)):
        raise VecEnvValueError(
            f"The factories share the loop variable {name!r}, so every copy would get its last "
            f"value. Bind it in each: lambda {name}={name}: ..., or functools.partial(make, "
            f"{name})."
        )
    auto = isinstance(num_workers, str) and num_workers == "auto"
    if settings.backend == "ray" and (auto or not count("num_workers", num_workers, least=0)):
        raise VecEnvValueError(
            f'backend="ray" needs the number of actors, got num_workers={num_workers!r}. Pass '
            f"{_WORKERS}, or drop the backend."
        )
    if auto:
        num_workers = choose_workers(
            lambda: factories(env, num_copies, env_kwargs, local=False, turn_based=turn_based),
            num_copies,
            options,
            teams,
        )
        if settings.step_timeout is not None:  # only a worker can be stopped
            num_workers = max(num_workers, 1)
    num_workers = min(count("num_workers", num_workers, least=0), num_copies)
    if settings.step_timeout is not None and not num_workers:
        raise VecEnvValueError(
            "step_timeout needs workers, because a hung env cannot be stopped in this process. "
            f"Pass {_WORKERS}, or drop it."
        )
    made = factories(env, num_copies, env_kwargs, local=not num_workers, turn_based=turn_based)
    return ResumableEngine(
        _backend(settings, num_copies, num_workers), made, options, teams, can_rebuild=not is_given
    )


def _count_copies(env: Any, num_copies: Any) -> int:
    copies = count_copies("num_copies", num_copies)
    if not isinstance(env, list | tuple):
        return copies
    if not env or copies not in (1, len(env)):
        raise VecEnvValueError(
            f"Expected one factory per copy, got {len(env)} for num_copies={copies}. Pass at least "
            "one, and leave num_copies out."
        )
    return len(env)


def _backend(settings: Settings, num_copies: int, num_workers: int) -> Backend:
    if settings.backend == "ray":
        return Actors(num_copies, num_workers, settings.ray_options, settings.step_timeout)
    return Processes(num_copies, num_workers) if num_workers else InProcess(num_copies)


def _listed(env_fns: Any) -> list[Any]:
    if isinstance(env_fns, str) or not isinstance(env_fns, Iterable):
        raise VecEnvTypeError(
            f"Expected a list with a factory for each copy, got {brief(env_fns)}. For copies of "
            "one factory, use make_vec(factory, num_copies)."
        )
    return list(env_fns)
