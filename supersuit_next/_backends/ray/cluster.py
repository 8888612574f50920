"""Finding the user's Ray, without ever starting or stopping one, and what to ask of it."""

import functools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from supersuit_next._backends import heartbeat
from supersuit_next._backends.inheritance import ONE_THREAD, export_inheritance
from supersuit_next._backends.ray import remote
from supersuit_next._backends.ray.remote import Setup, split_path
from supersuit_next._core.arguments import brief, seconds
from supersuit_next._core.errors import (
    VecEnvOSError,
    VecEnvStateError,
    VecEnvTypeError,
    VecEnvValueError,
    import_extra,
)

_HOW_TO_START = (
    "Add these lines before make_vec:\n\n    import ray\n    ray.init()  # or ray.init("
    'address="auto") on a cluster\n\nOr set RAY_ADDRESS to the address of a running cluster.'
)


def join() -> None:
    """Connect to the Ray at `RAY_ADDRESS`, unless this process has one. It stays connected."""
    ray = import_extra("ray", "ray")
    address = os.environ.get("RAY_ADDRESS", "")
    if ray.is_initialized() or address in ("", "local"):  # "local" would start a new one
        return
    try:
        ray.init(address)
    except Exception as error:
        raise VecEnvOSError(
            f"Could not join the Ray at RAY_ADDRESS={address} ({error}). Check it with `ray "
            "status`, or call ray.init() yourself."
        ) from error


class Session:
    """This process's present connection to Ray.

    Most of Ray's functions start a new Ray if there is none, so each use must follow a look at
    `alive`.

    Attributes:
        ray: The module.
        actor_class: Ray's version of `remote.EnvWorker`.
        probe: Ray's version of `remote.probe`.
    """

    def __init__(self) -> None:
        self.ray: Any = import_extra("ray", "ray")
        if not self.ray.is_initialized():
            raise VecEnvStateError(
                f'backend="ray" needs a running Ray, and never starts one. {_HOW_TO_START}'
            )
        self._identity = self._identify()
        self.actor_class, self.probe = _declare(self.ray)

    @property
    def alive(self) -> bool:
        """False after `ray.shutdown()`, even if `ray.init()` followed."""
        return bool(self.ray.is_initialized()) and self._identify() == self._identity

    def _identify(self) -> tuple[str, str]:
        context = self.ray.get_runtime_context()
        return context.get_node_id(), context.get_job_id()


@functools.cache
def _declare(ray: Any) -> tuple[Any, Any]:
    for module in (remote, heartbeat):
        ray.cloudpickle.register_pickle_by_value(module)
    return ray.remote(remote.EnvWorker), ray.remote(num_cpus=0, max_retries=0)(remote.probe)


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
        inheritance=export_inheritance(),
    )
