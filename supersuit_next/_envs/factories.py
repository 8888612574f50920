"""What a copy is made from."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

Factory: TypeAlias = Callable[..., Any]


class Repeatable(partial[Any]):
    """A factory known to make equal envs and to do nothing else, so that calls can be saved."""


class BatchFactory(partial[Any]):
    """Makes one `BatchedEnv` for all of a shard's copies that have it. It takes `num_copies`."""


class TurnBasedFactory(partial[Any]):
    """Must make an `AECEnv`, which no other factory may."""
