"""The two forms of what a caller gives and gets: one batch, or a dict with a batch per team."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from supersuit_next._core.batch import Batch, Flags
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.layout import Team
from supersuit_next._vector.selection import by_team, copies_of_rows, read_mask


class ReadyBatch(NamedTuple):
    """What `recv` returns: the five results of `step` for some whole copies, and their rows.

    Attributes:
        observations: One for each of `rows`.
        rewards: Likewise.
        terminated: Likewise.
        truncated: Likewise.
        infos: Batched over `rows`.
        rows: The row numbers, in rising order. Pass them to `send` with the next actions.
    """

    observations: Any
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: InfoBatch
    rows: NDArray[np.intp]


class ReadyTeams(NamedTuple):
    """What `TeamsVecEnv.recv` returns: the fields of a `ReadyBatch`, each as a dict by team."""

    observations: dict[str, Any]
    rewards: dict[str, NDArray[np.float32]]
    terminated: dict[str, NDArray[np.bool_]]
    truncated: dict[str, NDArray[np.bool_]]
    infos: dict[str, InfoBatch]
    rows: dict[str, NDArray[np.intp]]


class Form:
    """Converts between what the caller sees and the lists by team that a `Stepper` uses.

    Attributes:
        teams: The teams whose rows the caller sees.
        names: The keys of the caller's dicts, or None if it sees one batch and no dicts.
    """

    def __init__(self, teams: Sequence[Team], num_copies: int, *, as_dicts: bool) -> None:
        self.teams, self._num_copies = teams, num_copies
        self.names = [team.name for team in teams] if as_dicts else None

    def split(self, what: str, value: Any) -> Sequence[Any]:
        """Each team's part of a value from the caller. An error calls the value `what`."""
        return (value,) if self.names is None else by_team(what, value, self.names)

    def join(self, values: Iterable[Any]) -> Any:
        """What the caller sees, given a value for each team."""
        if self.names is None:
            (value,) = values
            return value
        return dict(zip(self.names, values, strict=True))

    def join_spaces(self, by_team: Iterable[Space[Any]]) -> Any:
        """The space of what `join` gives."""
        joined = self.join(by_team)
        # From pairs, because a Dict space sorts the keys of a dict.
        return joined if self.names is None else spaces.Dict(list(joined.items()))

    def split_space(self, space: Any) -> Sequence[Space[Any]]:
        """Each team's part of a space that `join_spaces` could have made."""
        return (space,) if self.names is None else [space[name] for name in self.names]

    def batch_space(self, single: Any) -> Any:
        """The space of the caller's batches, given that of one row."""
        pairs = zip(self.split_space(single), self.teams, strict=True)
        return self.join_spaces(batch_space(space, self.num_rows(team)) for space, team in pairs)

    def results(self, batches: Sequence[Batch]) -> tuple[Any, ...]:
        """The five results of a step."""
        if self.names is None:
            return batches[0][:5]
        return tuple(map(self.join, [*zip(*batches, strict=True)][:5]))

    def ready(self, batches: Sequence[Batch]) -> ReadyBatch | ReadyTeams:
        """The result of `recv`."""
        kind: Any = ReadyBatch if self.names is None else ReadyTeams
        rows = self.join(batch.facts.rows for batch in batches)
        ready: ReadyBatch | ReadyTeams = kind(*self.results(batches), rows)
        return ready

    def take_reset_masks(self, options: Any) -> tuple[list[Flags] | None, Any]:
        """Split `reset`'s options into each team's `reset_mask`, if any, and those for the envs."""
        if not isinstance(options, Mapping) or "reset_mask" not in options:
            return None, options
        rest = dict(options)
        given = zip(self.split("reset_mask", rest.pop("reset_mask")), self.teams, strict=True)
        return [read_mask(mask, self.num_rows(team)) for mask, team in given], rest or None

    def read_rows(self, rows: Any) -> tuple[list[NDArray[np.intp]], list[int]]:
        """Read the `rows` of `send`. Return each team's row numbers, and their copies."""
        if rows is None:
            rows = self.join(np.arange(self.num_rows(team)) for team in self.teams)
        given = zip(self.split("rows", rows), self.teams, strict=True)
        read = [copies_of_rows(own, team, self._num_copies) for own, team in given]
        copies = [own for _, own in read]
        if any(set(own) != set(copies[0]) for own in copies[1:]):
            raise VecEnvValueError(
                f"Expected every team's rows to be of the same copies, got the copies "
                f"{self.join(copies)}. Pass the rows that recv returned."
            )
        return [numbers for numbers, _ in read], copies[0]

    def num_rows(self, team: Team) -> int:
        """How many rows the team has in all the copies."""
        return self._num_copies * len(team.agents)
