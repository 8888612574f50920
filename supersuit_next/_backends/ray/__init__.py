"""The backend that runs shards in Ray actors, whose rows come back with their replies.

`pool` is the backend, `handle` is the caller's hold on one actor, and `worker` is what that actor
holds. `remote` is the little code that Ray itself carries to the nodes. `cluster` finds the user's
Ray, which is imported only then, and reads `ray_options`.
"""
