"""Each way of naming an env becomes a factory: a callable, an id, a module or an instance."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core import pickling
from supersuit_next._core.arguments import brief
from supersuit_next._core.copying import own_copy
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.options import dict_per_copy
from supersuit_next._envs.batched import BatchedEnv
from supersuit_next._envs.building import check_kind, unwrap
from supersuit_next._envs.factories import BatchFactory, Factory, Repeatable, TurnBasedFactory
from supersuit_next._envs.registries import look_up
from supersuit_next._fast.families import makes_equal_envs
from supersuit_next._vector.copies import CopyAccess

_One: TypeAlias = (
    Callable[..., Any]
    | str
    | ModuleType
    | ParallelEnv[Any, Any, Any]
    | AECEnv[Any, Any, Any]
    | gymnasium.Env[Any, Any]
    | VectorEnv[Any, Any, Any]
    | BatchedEnv
)
EnvSource: TypeAlias = _One | Sequence[_One]
EnvKwargs: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None

_INSTANCES = (ParallelEnv, AECEnv, gymnasium.Env, VectorEnv)


def factories(
    env: Any, num_copies: int, env_kwargs: Any, *, local: bool, turn_based: bool = False
) -> list[Factory]:
    """A factory for each copy. `local` says that they will be called in this process."""
    if num_copies > 1 and not any(isinstance(each, list | tuple) for each in (env, env_kwargs)):
        return factories(env, 1, env_kwargs, local=local, turn_based=turn_based) * num_copies
    all_kwargs = dict_per_copy("env_kwargs", env_kwargs, num_copies)
    sources = env if isinstance(env, list | tuple) else [env] * num_copies
    made: dict[int, Callable[..., Any]] = {}
    result: list[Factory] = []
    for source, kwargs in zip(sources, all_kwargs, strict=True):
        if id(source) not in made:
            made[id(source)] = _factory(source, local, turn_based)
        factory = made[id(source)]
        if kwargs and isinstance(source, _INSTANCES):
            raise VecEnvValueError(
                "env_kwargs cannot be applied to an env that is already built. Pass its factory, "
                "such as parallel_env without the brackets."
            )
        if kwargs:
            keeps_kind = (
                isinstance(factory, Repeatable | BatchFactory) and "num_copies" not in kwargs
            )
            kind: Any = type(factory) if keeps_kind else partial
            factory = kind(_call, factory, own_copy(kwargs))
        result.append(factory)
    if turn_based:  # copies that have one factory may share an env, so they keep one
        marked = {id(each): TurnBasedFactory(each) for each in result}
        return [marked[id(each)] for each in result]
    return result


def is_batched_env(source: Any) -> bool:
    """Whether it is a `BatchedEnv` that is already built. Our vector envs have the same names."""
    if isinstance(source, (type, CopyAccess, *_INSTANCES)):
        return False
    # Before Python 3.12, a factory that makes up attributes, as a mock does, fits any protocol.
    has_count = inspect.getattr_static(source, "num_copies", None) is not None
    return has_count and isinstance(source, BatchedEnv)


def _needs_num_copies(factory: Callable[..., Any]) -> bool:
    try:
        parameter = inspect.signature(factory).parameters["num_copies"]
    except (KeyError, TypeError, ValueError):
        return False
    return parameter.default is parameter.empty or BatchedEnv in getattr(factory, "__mro__", ())


def _factory(source: Any, local: bool, turn_based: bool) -> Callable[..., Any]:
    if isinstance(source, str):
        return _registered(source, turn_based)
    if isinstance(source, ModuleType):
        name = "env" if turn_based else "parallel_env"
        if not callable(getattr(source, name, None)):
            cure = "Pass the module of one env, such as simple_spread_v4, or a factory"
            if callable(getattr(source, "env", None)):
                cure = "For a turn-based (AEC) env, use make_turn_based"
            raise VecEnvTypeError(f"The module {source.__name__} has no {name}. {cure}.")
        source = getattr(source, name)
    if isinstance(source, _INSTANCES):
        if not isinstance(source, gymnasium.Env):  # whose kind depends on `split_agents`
            check_kind(unwrap(source)[0], "The env", turn_based=turn_based)
        try:
            return Repeatable(_clone, pickling.dumps(source, stays_here=local))
        except Exception as error:
            raise _cannot_clone(error) from error
    if is_batched_env(source):
        raise VecEnvTypeError(
            "A BatchedEnv that is already built can be neither cloned, moved nor rebuilt, so it "
            "cannot go in a list, or with env_kwargs, workers, restarts or another num_copies. "
            "Pass its class, or a factory that takes num_copies."
        )
    if makes_equal_envs(source):
        return Repeatable(source)
    if callable(source) and _needs_num_copies(source):
        return BatchFactory(source)
    if callable(source):
        return source  # type: ignore[no-any-return]
    raise VecEnvTypeError(
        "Expected a factory, a list of factories, a registry id, an env module or an env to clone, "
        f"got {brief(source)}."
    )


def _registered(name: str, turn_based: bool) -> Callable[..., Any]:
    """Look the id up here, so that the worker needs only its entry."""
    make, spec = look_up(name, "aec" if turn_based else "parallel")
    return (Repeatable if makes_equal_envs(spec.entry_point) else partial)(make, spec)


def _call(factory: Callable[..., Any], kwargs: dict[str, Any], **more: Any) -> Any:
    return factory(**own_copy(kwargs), **more)  # each env gets its own, as on a worker


def _clone(pickled: bytes) -> Any:
    try:
        return pickling.loads(pickled)
    except Warning:  # the user has made warnings errors
        raise
    except Exception as error:
        raise _cannot_clone(error) from error


def _cannot_clone(error: Exception) -> VecEnvTypeError:
    return VecEnvTypeError(
        f"The env cannot be cloned ({error!r}). Instead of an instance, pass a factory that builds "
        "one: lambda: MyEnv(...)."
    )
