"""The base of the wrappers that keep something apart for each team."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from gymnasium import Space

from supersuit_next._core.batch import Change, StepResult
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.stacks import has_own
from supersuit_next._core.states import State
from supersuit_next._resume.pickles import with_one_part
from supersuit_next._resume.state_dict import Saved
from supersuit_next._vector.selection import by_team
from supersuit_next.wrappers._base import MultiAgentVecWrapper

_Part = TypeVar("_Part", bound=Saved)


class TeamRows(NamedTuple):
    """One team's rows, as they come into a wrapper."""

    name: str
    agents: list[Any]
    num_copies: int
    observation_space: Space[Any]  # of one row

    @property
    def num_rows(self) -> int:
        """How many there are in all the copies."""
        return self.num_copies * len(self.agents)


class PerTeamWrapper(MultiAgentVecWrapper, Generic[_Part]):
    """A wrapper whose work is done by one part for each team. An env without teams has one part.

    The parts' public attributes are read and set through the wrapper. With teams, each reads as a
    dict by team, and takes such a dict or one value for all.

    A part has the two hooks of a wrapper, and the methods of `Saved`.

    Attributes:
        by_team: Each team's part.
    """

    def _make_parts(self, make: Callable[[TeamRows], _Part]) -> None:
        form = self._handle.form
        spaces = form.split_space(self.env.single_observation_space)
        self.by_team: dict[str, _Part] = {
            team.name: make(TeamRows(team.name, [*team.agents], self._handle.num_copies, space))
            for team, space in zip(form.teams, spaces, strict=True)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "by_team" in state else with_one_part(type(self), state))

    def __getattr__(self, name: str) -> Any:
        if self._is_of_parts(name):
            return self._handle.form.join(getattr(part, name) for part in self.by_team.values())
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_of_parts(name):
            return super().__setattr__(name, value)
        parts, teams = [*self.by_team.values()], self._handle.form.names
        values = [value] * len(parts)
        # A dict is one value for all only where a dict belongs, as in a Dict space's `obs_rms`.
        nests = isinstance(getattr(parts[0], name), Mapping)
        if teams and isinstance(value, Mapping) and not (nests and value.keys().isdisjoint(teams)):
            values = by_team(name, value, teams)
        for part, own in zip(parts, values, strict=True):
            setattr(part, name, own)

    def _is_of_parts(self, name: str) -> bool:
        if name.startswith("_") or "by_team" not in vars(self) or has_own(self.unwrapped, name):
            return False
        return name != "env" and hasattr(self._first_part, name)

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        part: Any = self.by_team[change.team]
        return part._after_reset(observations, infos, change)

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        part: Any = self.by_team[change.team]
        wrapped: StepResult = part._after_step(result, change)
        return wrapped

    @property
    def _first_part(self) -> _Part:
        return next(iter(self.by_team.values()))

    # Without teams, the one part is saved as the wrapper itself.

    def _team_parts(self) -> Mapping[str, Saved]:
        return self.by_team if self._handle.form.names else {}

    def _settings(self) -> State:
        return {} if self._team_parts() else self._first_part._settings()

    def _save_attributes(self) -> State:
        return {} if self._team_parts() else self._first_part._save_attributes()

    def _load_attributes(self, saved: State) -> None:
        if not self._team_parts():
            self._first_part._load_attributes(saved)
