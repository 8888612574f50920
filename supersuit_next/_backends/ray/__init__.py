"""The backend that runs shards in Ray actors, whose rows come back with their replies.

`pool` is the backend, `handle` is the caller's hold on one actor, and `worker` is what that actor
runs. `remote` is the little code that Ray itself carries to the nodes. `cluster` finds the user's
Ray, and `plan` reads `ray_options`. Ray is imported only when needed.
"""

from supersuit_next._backends.ray.pool import Actors

__all__ = ["Actors"]
