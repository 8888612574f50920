"""From `ray_options` and the caller's process to what each actor is started with."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from supersuit_next._backends.processes.handle import ONE_THREAD
from supersuit_next._backends.ray.remote import Setup, split_path
from supersuit_next._backends.registries import export_registries
from supersuit_next._util.arguments import brief, seconds
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError

# With no `num_cpus`, Ray would put any number of actors on one core. Task events cost time on
# every call, and would fill the dashboard with steps.
_DEFAULTS = {"num_cpus": 1, "enable_task_events": False, "start_timeout": 30.0}

_NO_RETRIES = 'Ray would bring an actor back without its envs. Use on_failure="restart"'
_IN_ORDER = "an actor must run its commands one by one, in order. Drop it"
_OWNED = "the actors belong to this vector env alone, and end with it. Drop it"
_REFUSED = {
    "max_restarts": _NO_RETRIES,
    "max_task_retries": _NO_RETRIES,
    "max_concurrency": _IN_ORDER,
    "concurrency_groups": _IN_ORDER,
    "allow_out_of_order_execution": _IN_ORDER,
    "max_pending_calls": _IN_ORDER,
    "name": _OWNED,
    "get_if_exists": _OWNED,
    "lifetime": _OWNED,
}


class Plan(NamedTuple):
    """How to start an actor."""

    options: dict[str, Any]  # for Ray
    start_timeout: float
    setup: Setup


def make_plan(ray_options: Any, actor_class: Any) -> Plan:
    """Check `ray_options`, with Ray's own checks too."""
    if not isinstance(ray_options, Mapping | None):
        raise VecEnvTypeError(f"Expected ray_options to be a dict, got {brief(ray_options)}.")
    options = {**_DEFAULTS, **(ray_options or {})}
    timeout = seconds("start_timeout", options.pop("start_timeout"))
    for name in options:
        if name in _REFUSED:
            raise VecEnvValueError(f"ray_options cannot have {name!r}: {_REFUSED[name]}.")
    options |= {"max_restarts": 0, "max_task_retries": 0}
    try:
        actor_class.options(**options)
    except (TypeError, ValueError) as error:
        raise refusal(error) from error
    return Plan(options, timeout, _setup(options))


def refusal(error: Exception) -> VecEnvValueError:
    """The error for options that Ray will not take."""
    return VecEnvValueError(f"Ray refused ray_options, which go to each actor's options(): {error}")


def _setup(options: Mapping[str, Any]) -> Setup:
    """An actor gets a thread per CPU that it reserves, unless the user has set a limit."""
    explicit = (options.get("runtime_env") or {}).get("env_vars") or {}
    return Setup(
        *split_path(),
        environ={k: os.environ[k] for k in ONE_THREAD if k in os.environ and k not in explicit},
        environ_defaults=dict.fromkeys(ONE_THREAD, str(max(1, int(options["num_cpus"] or 1)))),
        registries=export_registries(),
    )
