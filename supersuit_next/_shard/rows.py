"""The rows that one team has in one copy: actions are read from them, results written to them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from supersuit_next._data.buffers import TeamBuffers
from supersuit_next._data.info_table import BadInfo, InfoTable
from supersuit_next._data.layout import Agent, Team
from supersuit_next._data.writers import Misfit, leaf_writers
from supersuit_next._shard.action_reader import ActionReader
from supersuit_next._shard.results import agent_infos, check_known
from supersuit_next._util.arguments import brief
from supersuit_next._util.arrays import as_numbers, cast
from supersuit_next._util.errors import VecEnvValueError


@dataclass(frozen=True, slots=True)
class Roster:
    """Some of a team's agents, with all that is needed to move their values as one column."""

    agents: Sequence[Agent]
    pick: Callable[[Mapping[Agent, Any]], Sequence[Any]]  # their values in a dict
    places: list[int]  # their places within the copy
    absent: list[int]  # the other places
    rows: list[int]  # their rows in the batch


class TeamRows:
    """Moves values between an env's dicts and one team's rows of one copy."""

    def __init__(
        self, copy: int, index: int, team: Team, buffers: TeamBuffers, known: frozenset[Agent]
    ) -> None:
        self._copy = copy
        self._known = known  # the agents of all teams
        self._index = index
        self.team = team
        self.agents = team.agents
        self._span = span = team.rows(range(copy, copy + 1))
        self._buffers = buffers
        leaves = team.observation.leaves
        self._observations = leaf_writers(leaves, buffers.observations, span)
        self._final_observations = leaf_writers(leaves, buffers.final_observations, span)
        self.actions = ActionReader(team, [array[span] for array in buffers.actions])
        self._rewards = buffers.rewards[span]
        self._reward_bytes = self._rewards.data.cast("B")
        self._pack_rewards = struct.Struct(f"={len(self.agents)}f").pack
        self.mask = buffers.mask[span]
        self._everyone = self._make_roster(list(range(len(self.agents))), [])
        self.live = self.roster(())  # the agents whose next action will be used

    def roster(self, members: Collection[Agent]) -> Roster:
        """The roster of those of this team's agents that are in `members`."""
        absent = [place for place, agent in enumerate(self.agents) if agent not in members]
        if not absent:
            return self._everyone
        places = [place for place, agent in enumerate(self.agents) if agent in members]
        return self._make_roster(places, absent)

    def set_live(self, members: Collection[Agent]) -> None:
        """Record whose next action will be used."""
        self.live = self.roster(members)
        self.mask.fill(not self.live.absent)
        if self.live.absent and self.live.places:
            self.mask[self.live.places] = True

    def write_live(self, observations: Mapping[Agent, Any], rewards: Mapping[Agent, Any]) -> None:
        """Write the live agents' observations and rewards."""
        live = self.live
        if not live.absent:
            try:  # The fast path. If anything is amiss, the plain one says what.
                self._reward_bytes[:] = self._pack_rewards(*live.pick(rewards))
                values = live.pick(observations)
                for writer in self._observations:
                    writer.write(values, live.places, live.absent)
                return
            except (KeyError, OverflowError, TypeError, struct.error, Misfit):
                pass
        self.write_observations(live, observations)
        self.write_rewards(live, rewards)

    def write_observations(
        self, roster: Roster, observations: Mapping[Agent, Any], final: bool = False
    ) -> None:
        """Write the roster's observations and pad the other rows, or write its final ones."""
        try:
            values = roster.pick(observations)
        except KeyError as missing:
            raise self._error(
                missing.args[0],
                f"expected an observation, but the env returned them only for "
                f"{brief(list(observations))}. Return one for each agent in env.agents",
            ) from None
        try:
            for writer in self._final_observations if final else self._observations:
                writer.write(values, roster.places, roster.absent)
        except Misfit as misfit:
            raise self._error(
                roster.agents[misfit.index],
                f"the observation {misfit}. Make the env and its observation_space agree",
            ) from None

    def read_observations(self) -> dict[Agent, Any]:
        """A copy of the observations that the live rows hold."""
        tree, arrays = self.team.observation, self._buffers.observations
        live = self.live
        return {a: tree.row(arrays, row) for a, row in zip(live.agents, live.rows, strict=True)}

    def write_rewards(self, roster: Roster, rewards: Mapping[Agent, Any]) -> None:
        """Write the roster's rewards into rows that are zero. A missing reward is 0."""
        try:
            packed = struct.pack(f"={len(roster.places)}f", *roster.pick(rewards))
            self._rewards[roster.places if roster.absent else ...] = np.frombuffer(
                packed, np.float32
            )
        except (KeyError, OverflowError, TypeError, struct.error):
            check_known(self._copy, self._known, "the rewards", rewards)
            for agent, place in zip(roster.agents, roster.places, strict=True):
                self._rewards[place] = self._reward(agent, rewards.get(agent, 0))

    def write_flags(self, roster: Roster, flags: Mapping[Agent, tuple[bool, bool]]) -> None:
        """Flag the roster's agents as finished, in rows whose flags are clear."""
        terminated, truncated = zip(*roster.pick(flags), strict=True)
        rows = roster.rows if roster.absent else self._span
        self._buffers.terminated[rows] = terminated
        self._buffers.truncated[rows] = truncated
        self._buffers.finished[rows] = True

    def stick_flags(self) -> None:
        """Keep `terminated` set on the padding that follows an agent's last step."""
        gone, finished = self._buffers.gone[self._span], self._buffers.finished[self._span]
        gone &= ~self.mask
        self._buffers.terminated[self._span] |= gone
        gone |= finished

    def forget_the_gone(self) -> None:
        """Start a new game, in which nobody has finished."""
        self._buffers.gone[self._span] = False

    def write_infos(
        self, roster: Roster, infos: Mapping[Any, Any], tables: dict[int, InfoTable]
    ) -> None:
        """Add the infos of the roster's agents to this team's table."""
        if not roster.agents:
            return
        table = tables.get(self._index)
        if table is None:
            table = tables[self._index] = InfoTable()
        try:
            try:  # The fast path: an info for each of them, and no other entry.
                fits = type(infos) is dict and len(infos) == len(roster.agents)
                if fits and table.add_alike(roster.rows, roster.pick(infos)):
                    return
            except KeyError:
                pass
            table.add(roster.rows, agent_infos(self._copy, self._known, roster.agents, infos))
        except BadInfo as bad:
            agent = self.agents[bad.row - self._span.start]
            raise self._error(agent, f"the info {bad}. Leave it out of the info") from bad

    def _make_roster(self, places: list[int], absent: list[int]) -> Roster:
        agents = [self.agents[place] for place in places]
        rows = [self._span.start + place for place in places]
        pick = itemgetter(*agents) if len(agents) > 1 else lambda d: [d[agent] for agent in agents]
        return Roster(agents, pick, places, absent, rows)

    def _reward(self, agent: Agent, value: Any) -> Any:
        array = as_numbers(value)
        if array is not None and array.size == 1:
            reward, changed = cast(array.reshape(()), self._rewards.dtype)
            if not changed:
                return reward
        raise self._error(
            agent, f"expected a reward that a float32 holds, got {brief(value)}. Return one number"
        )

    def _error(self, agent: Agent, problem: str) -> VecEnvValueError:
        return VecEnvValueError(f"Copy {self._copy}, agent {agent!r}: {problem}.")
