"""The commands that a shard takes, and the one reply that it gives to each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gymnasium.vector import AutoresetMode

from supersuit_next._data.buffers import Parcel
from supersuit_next._data.info_table import InfoTable
from supersuit_next._data.layout import Layout
from supersuit_next._util.errors import VecEnvError

if TYPE_CHECKING:
    from supersuit_next._shard.stepper import Stepper

Factory: TypeAlias = Callable[[], Any]
EnvOptions: TypeAlias = dict[str, Any]


class Rules(NamedTuple):
    """How a shard treats the end of an episode."""

    mode: AutoresetMode
    sticky: bool
    # The options for each copy's autoresets, or None if the caller's process decides each one:
    # the shard then reports the copy as `due` and waits for a `Reset`.
    autoreset_options: Sequence[EnvOptions | None] | None


class Order(NamedTuple):
    """The arguments of one copy's `reset`."""

    seed: int | None
    options: EnvOptions | None


class Build(NamedTuple):
    """Make these copies, closing any that they replace. The reply's values are their specs."""

    copies: Sequence[int]
    factories: Sequence[Factory]
    options: Mapping[str, Any]


class Configure(NamedTuple):
    """Follow these rules from now on. New copies get their rows, once the layout is known."""

    layout: Layout
    rules: Rules


class Revive(NamedTuple):
    """Let rebuilt copies take over from lost ones, whose last good rows are in `parcel`."""

    copies: Sequence[int]
    seeds: Sequence[int]
    parcel: Parcel | None


class Reset(NamedTuple):
    """Reset these copies. Rewards and flags are left as they are."""

    copies: Sequence[int]
    orders: Sequence[Order]


class Step(NamedTuple):
    """Step these copies with the actions in the buffers."""

    copies: range


class Park(NamedTuple):
    """Drop these copies' games, and fill their rows with padding."""

    copies: Sequence[int]


class Apply(NamedTuple):
    """Call a function on each copy's stepper. The reply's values are the results."""

    copies: Sequence[int]
    function: Callable[[Stepper], Any]


class Close(NamedTuple):
    """Close every copy."""


Command: TypeAlias = Build | Configure | Revive | Reset | Step | Park | Apply | Close


@dataclass(slots=True)
class Reply:
    """All that a command produced besides what it wrote into the buffers."""

    infos: dict[int, InfoTable] = field(default_factory=dict)  # by team
    final_infos: dict[int, InfoTable] = field(default_factory=dict)  # by team
    ended: list[int] = field(default_factory=list)  # copies whose game ended
    started: list[int] = field(default_factory=list)  # copies that the shard autoreset
    due: list[int] = field(default_factory=list)  # copies whose autoreset is still to be done
    values: dict[int, Any] = field(default_factory=dict)  # by copy
    errors: dict[int, VecEnvError] = field(default_factory=dict)  # by copy
    warnings: list[str] = field(default_factory=list)
