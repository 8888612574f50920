"""Reading a real instance, and refusing what cannot be honoured."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# What reading an instance can raise, after an edit of the wrong type, shape or size.
MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class UnsupportedError(ValueError):
    """The batched code cannot play this instance's game. The message is the reason."""


class Fact(NamedTuple):
    """The value that an attribute somewhere in a real instance has, in a given game."""

    owner: Any
    name: str
    value: Any

    def holds(self) -> bool:
        """Tell whether it has that value, or none yet because the instance was never reset."""
        found = getattr(self.owner, self.name, self.value)
        if isinstance(found, np.ndarray | list) or isinstance(self.value, np.ndarray):
            return np.array_equal(found, self.value)
        return bool(found == self.value)


def require(condition: object, reason: str) -> None:
    """Raise `UnsupportedError` unless `condition` is true."""
    if not condition:
        raise UnsupportedError(reason)


def number(owner: Any, name: str, if_none: float | None = None) -> float:
    """Return a numeric attribute. A float32 is refused, as it would narrow mpe2's arithmetic."""
    value = getattr(owner, name)
    value = if_none if value is None else value
    if not isinstance(value, int | float | np.integer) or value != value:
        raise UnsupportedError(f"{name} is {value!r}, and not an int or a float")
    return float(value)


def numbers(owners: Iterable[Any], name: str, if_none: float | None = None) -> Floats:
    """Return a numeric attribute of each owner, as a column that broadcasts over copies."""
    return np.array([number(owner, name, if_none) for owner in owners]).reshape(-1, 1)


def require_role(entities: list[Any], name: str, holders: slice) -> None:
    """Require that the flag `name` is set on `entities[holders]` and on no others."""
    found = [entity for entity in entities if getattr(entity, name)]
    require(found == entities[holders], f"the `{name}` flag of an entity was changed")


def count_leading(agents: list[Any], name: str) -> int:
    """Return how many agents have the flag `name`, and require that they come first."""
    count = sum(bool(getattr(agent, name)) for agent in agents)
    require_role(agents, name, slice(count))
    return count
