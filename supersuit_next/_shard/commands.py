"""The commands that a shard takes, and the one reply that it gives to each."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gymnasium.vector import AutoresetMode

from supersuit_next._core.buffers import RowSnapshot
from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.info_table import InfoTable
from supersuit_next._core.layout import Layout
from supersuit_next._envs.factories import Factory

EnvOptions: TypeAlias = dict[str, Any]
Query: TypeAlias = Callable[[int, Any], Any]  # takes a copy's index and its env
ResetArgs: TypeAlias = tuple[int | None, EnvOptions | None]  # the seed and options of one `reset`


class NewGame(NamedTuple):
    """How a copy's game begins, and how the shard finds the seeds of the games that follow it."""

    seed: int | None
    options: EnvOptions | None
    root: int  # the seed of the copy's last seeded reset
    number: int  # of this game, counted from 0 at that reset
    reseeds: bool  # whether each later game gets a seed, which is derived from `root`


class Build(NamedTuple):
    """Make these copies, closing any that they replace. The reply's values are their specs."""

    copies: Sequence[int]
    factories: Sequence[Factory]  # for all of the shard's copies
    options: Mapping[str, Any]


class Configure(NamedTuple):
    """Follow these rules from now on. New copies get their rows, once the layout is known."""

    layout: Layout
    mode: AutoresetMode
    # The options of each copy's autoresets. None if a function in the caller's process gives them:
    # a copy whose game has ended is then reported as `due`, and waits for its `Reset`.
    autoreset_options: Sequence[EnvOptions | None] | None
    masked_teams: Sequence[int]  # whose action masks go with every reply
    resumable: bool
    # The copies to render when a step ends their games, before any autoreset. The reply's values
    # are then their frames, or the errors that `render` raised.
    filmed: frozenset[int]


class Reset(NamedTuple):
    """Reset these copies. Rewards and flags are left as they are."""

    copies: Sequence[int]
    games: Sequence[NewGame]


class Step(NamedTuple):
    """Step these copies with the actions in the buffers."""

    copies: Sequence[int]


class CutShort(NamedTuple):
    """A `Step` for copies whose envs were lost: end their games on these rows, as at a limit."""

    copies: Sequence[int]
    rows: RowSnapshot


class Clear(NamedTuple):
    """Drop these copies' games, and fill their rows with padding."""

    copies: Sequence[int]


class Reach(enum.Enum):
    """What a query may do."""

    LOOK = enum.auto()  # it changes nothing, and its result refers to nothing in the env
    COPY = enum.auto()  # it may change its own copy
    ENV = enum.auto()  # it may change anything, so the copies of a `BatchedEnv` share one call


class Apply(NamedTuple):
    """Call a function beside each copy. The reply's values are the results."""

    copies: Sequence[int]
    query: Query
    reach: Reach


class Describe(NamedTuple):
    """Say how these copies are stepped. The reply's values are their `Path`s."""

    copies: Sequence[int]


class GetState(NamedTuple):
    """Ask these copies' envs for their games. The reply's values are None where they cannot say."""

    copies: Sequence[int]


class SetState(NamedTuple):
    """Put what `GetState` gave into these copies, which have just been reset."""

    copies: Sequence[int]
    states: Sequence[Any]


class GetCarryOver(NamedTuple):
    """Ask what these copies' envs may carry from game to game. See `carry_over.py`."""

    copies: Sequence[int]


class SetCarryOver(NamedTuple):
    """Put what `GetCarryOver` gave into these copies."""

    copies: Sequence[int]
    saved: Sequence[dict[str, Any] | None]


class Close(NamedTuple):
    """Close every copy."""


# The copies of these commands are in rising order.
WritesRows: TypeAlias = Reset | Step | CutShort | Clear
Saving: TypeAlias = GetState | SetState | GetCarryOver | SetCarryOver
Command: TypeAlias = WritesRows | Saving | Build | Configure | Apply | Describe | Close


class Path(NamedTuple):
    """How one copy is stepped, and why not in a faster way, if there is one."""

    name: str
    reason: str | None


# Action masks as bytes, or the error from reading them, which is raised only if the caller asks for
# them. With both, the error is about the rows that are all False.
MaskData: TypeAlias = bytes | VecEnvError | tuple[bytes, VecEnvError]
# A team, some copies, and their masks. A step makes one for each copy, so it is a plain tuple,
# which is several times as quick to make and to pickle as a named one.
Masks: TypeAlias = tuple[int, Sequence[int], MaskData]


@dataclass(slots=True)
class Reply:
    """All that a command produced besides what it wrote into the buffers."""

    infos: dict[int, InfoTable] = field(default_factory=dict)  # by team: of agents in the game
    final_infos: dict[int, InfoTable] = field(default_factory=dict)  # of those that just finished
    masks: list[Masks] = field(default_factory=list)  # a later one wins
    final_masks: list[Masks] = field(default_factory=list)  # before same-step resets and padding
    ended: list[int] = field(default_factory=list)  # copies whose game ended
    began: list[int] = field(default_factory=list)  # copies that were reset
    seeds: list[int | None] = field(default_factory=list)  # what each of `began` was given
    due: list[int] = field(default_factory=list)  # copies whose autoreset is still to be done
    values: dict[int, Any] = field(default_factory=dict)  # by copy
    errors: dict[int, VecEnvError] = field(default_factory=dict)  # by copy
    warnings: list[str] = field(default_factory=list)

    def carried_out(self, copies: Sequence[int]) -> Sequence[int]:
        """Those of the command's copies in which it worked, even if their autoreset then failed."""
        if not self.errors:
            return copies
        return [copy for copy in copies if copy not in self.errors or copy in self.due]
