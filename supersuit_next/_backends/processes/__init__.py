"""The backend that runs shards in worker processes, which write into shared memory.

`pool` is the backend, `handle` is the caller's hold on one worker, and `worker` is what that worker
runs. They talk over a `channel`. `system` has every call that differs between platforms.
"""

from supersuit_next._backends.processes.pool import Processes

__all__ = ["Processes"]
