"""The one way from a constructor's arguments to a running engine."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from supersuit_next._api.auto import choose_workers
from supersuit_next._api.loop_variables import shared_loop_variable
from supersuit_next._api.sources import factories
from supersuit_next._backends.in_process import InProcess
from supersuit_next._backends.processes import Processes
from supersuit_next._backends.protocol import Backend
from supersuit_next._backends.ray import Actors
from supersuit_next._engine.engine import Engine
from supersuit_next._util.arguments import count
from supersuit_next._util.errors import VecEnvValueError
from supersuit_next._util.limits import count_copies
from supersuit_next._util.options import Settings, read_options

_CALLER = 3  # the stack level of whoever called the public constructor


def start_engine(
    env: Any,
    num_copies: Any,
    num_workers: Any,
    env_kwargs: Any,
    options: Mapping[str, Any],
    teams: Any = None,
) -> Engine:
    """Build the copies. The arguments are `make_vec`'s, and `teams` is a `TeamRule` or None."""
    settings = read_options(options)
    num_copies = _count_copies(env, num_copies)
    if isinstance(env, list | tuple) and (name := shared_loop_variable(env)):
        warnings.warn(
            f"The factories share the loop variable {name!r}, so every copy gets its last value. "
            f"Bind it in each: lambda {name}={name}: ..., or functools.partial(make, {name}).",
            stacklevel=_CALLER,
        )
    auto = isinstance(num_workers, str) and num_workers == "auto"
    if settings.backend == "ray" and (auto or not count("num_workers", num_workers, least=0)):
        raise VecEnvValueError(
            f'backend="ray" needs the number of actors, got num_workers={num_workers!r}. Pass 1 or '
            f"more (num_workers={num_copies} gives each copy its own), or drop the backend."
        )
    if auto:
        num_workers = choose_workers(
            lambda: factories(env, num_copies, env_kwargs, local=False)[0],
            num_copies,
            options,
            teams,
        )
        if settings.step_timeout is not None:  # only a worker can be stopped
            num_workers = max(num_workers, 1)
    num_workers = min(count("num_workers", num_workers, least=0), num_copies)
    if settings.step_timeout is not None and not num_workers:
        warnings.warn(
            "step_timeout has no effect in this process, where a hung env cannot be stopped. Pass "
            "num_workers=1 or more.",
            stacklevel=_CALLER,
        )
    made = factories(env, num_copies, env_kwargs, local=not num_workers)
    return Engine(_backend(settings, num_copies, num_workers), made, options, teams)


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
