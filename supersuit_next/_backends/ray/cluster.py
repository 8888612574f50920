"""Finding the user's Ray, without ever starting or stopping one."""

from __future__ import annotations

import functools
import os
from typing import Any

from supersuit_next._backends import heartbeat
from supersuit_next._backends.ray import remote
from supersuit_next._util.errors import VecEnvOSError, VecEnvStateError, import_extra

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
