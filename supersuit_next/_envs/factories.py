"""What a copy is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

Factory: TypeAlias = Callable[..., Any]


class Repeatable(partial[Any]):
    """A factory known to make equal envs and to do nothing else, so that calls can be saved."""


class BatchFactory(partial[Any]):
    """Makes one `BatchedEnv` for all of a shard's copies that have it. It takes `num_copies`."""


@dataclass(frozen=True)
class TurnBasedFactory:
    """Marks a factory of any of those kinds as given to `make_turn_based`."""

    factory: Factory

    def __call__(self, **arguments: Any) -> Any:
        return self.factory(**arguments)


def unmarked(factory: Factory) -> Factory:
    """The factory itself, without any `TurnBasedFactory` around it."""
    return factory.factory if isinstance(factory, TurnBasedFactory) else factory
