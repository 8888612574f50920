"""One copy's rows: actions are read from them, and results and the state written to them."""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers, cast
from supersuit_next._core.buffers import Buffers, TeamBuffers
from supersuit_next._core.errors import VecEnvValueError, env_error
from supersuit_next._core.info_table import BadInfo, InfoTable
from supersuit_next._core.layout import Agent, Team
from supersuit_next._core.spaces import MASK_KEYS, Leaf, SpaceTree
from supersuit_next._core.writers import Misfit, tree_writers
from supersuit_next._shard.results import agent_infos, known_rewards, stray_reward

_MOST_CHOICES = 4096
_MASK, _MASKS = MASK_KEYS


@dataclass(frozen=True, slots=True)
class AgentIndex:
    """Some of a team's agents, and where their values are in an env's dicts and in the rows."""

    agents: list[Agent]
    pick: Callable[[Mapping[Agent, Any]], Sequence[Any]]  # takes their values out of a dict
    places: list[int]  # their places within the copy
    absent: list[int]  # the other places
    others: frozenset[Agent]  # the agents in those
    rows: list[int]  # their rows in the batch


class TeamRows:
    """Moves values between an env's dicts and one team's rows of one copy.

    A turn-based game has one of these for each player, as a team of one whose row is `first`.

    Attributes:
        everyone: All of its agents.
        live: The agents that act next.
        just_flagged: Those that the last step finished but left listed, each after its place.
            They may have respawned.
    """

    def __init__(
        self,
        copy: int,
        index: int,
        team: Team,
        buffers: TeamBuffers,
        known: frozenset[Agent],
        first: int | None = None,
    ) -> None:
        self._copy = copy
        self._known = known  # the agents of all teams
        self._index = index
        self.team = team
        self._team_agents = frozenset(team.agents)
        self._buffers = buffers
        width = len(team.agents)
        first = copy * width if first is None else first
        self._span = span = slice(first, first + width)
        self._writers = tree_writers(team.observation, buffers.observations, span)
        self._flags = buffers.in_game[span], buffers.acts_next[span]
        self._rewards = buffers.rewards[span]
        self._pack_rewards = partial(struct.Struct(f"={width}f").pack_into, self._rewards.data, 0)
        self.everyone = self._make_index(list(range(width)))
        self.live = self._nobody = self._make_index([])

        self._actions = [array[span] for array in buffers.actions]
        self._acting: list[tuple[int, Agent]] = []  # each with its place
        self._lingering: list[Agent] = []  # they have finished, but are still in env.agents
        self.just_flagged: list[tuple[int, Agent]] = []
        self._choices = discrete_members(team.action.space)
        self._numbers = self._actions[0].data if self._choices else ()  # it gives Python's ints
        self._is_array = not team.action.nested and bool(team.action.leaves[0].shape)

    def index(self, members: Collection[Agent]) -> AgentIndex:
        """Those of this team's agents that are in `members`."""
        if not members:
            return self._nobody
        if self._team_agents.issubset(members):
            return self.everyone
        agents = self.team.agents
        return self._make_index([place for place, agent in enumerate(agents) if agent in members])

    def set_live(self, members: Collection[Agent], waiting: Collection[Agent]) -> None:
        """Record who acts next, and who else is in the game."""
        self.live = live = self.index(members)
        for flags in self._flags:
            flags.fill(not live.absent)
            if live.absent and live.places:
                flags[live.places] = True
        if waiting:
            self._flags[0][self.index(waiting).places] = True

    def set_listed(
        self, listed: Collection[Agent], live: Collection[Agent], flagged: Collection[Agent]
    ) -> None:
        """Record `env.agents`, which all need an action. The last step has `flagged` some."""
        pairs = [pair for pair in enumerate(self.team.agents) if pair[1] in listed]
        self._acting = [pair for pair in pairs if pair[1] in live]
        self._lingering = [agent for _, agent in pairs if agent not in live]
        self.just_flagged = [pair for pair in pairs if pair[1] in flagged] if flagged else []

    def acting(self) -> list[Agent]:
        """The agents whose rows say that they act next."""
        return list(compress(self.team.agents, self._flags[1].tolist()))

    def read_actions(self, actions: dict[Agent, Any]) -> None:
        """Add an action for each agent in `env.agents`: a copy, of the type that its space has."""
        choices = self._choices
        if choices is not None:
            numbers = self._numbers
            for place, agent in self._acting:
                actions[agent] = choices[numbers[place]]
        elif self._is_array:
            block = self._actions[0].copy()
            for place, agent in self._acting:
                actions[agent] = block[place]
        else:
            for place, agent in self._acting:
                actions[agent] = self.team.action.row(self._actions, place)
        if self._lingering:
            for agent in self._lingering:
                actions[agent] = self.team.action.padding()
            for place, agent in self.just_flagged:  # the actions in their rows were not checked
                if all(map(_is_valid, self.team.action.leaves, (x[place] for x in self._actions))):
                    actions[agent] = self.team.action.row(self._actions, place)

    def write_live(self, observations: Mapping[Agent, Any], rewards: Mapping[Agent, Any]) -> None:
        """Write the live agents' observations and rewards."""
        live = self.live
        if not live.absent:
            pick, pack_rewards = live.pick, self._pack_rewards  # calling an attribute is slower
            try:  # The fast path. If anything is wrong, the methods below raise the error.
                pack_rewards(*pick(rewards))
                values = pick(observations)
                for writer in self._writers:
                    writer.write(values, live.places, live.absent)
                return
            except (KeyError, OverflowError, TypeError, struct.error, Misfit):
                pass
        self.write_observations(live, observations)
        self.write_rewards(live, rewards)

    def write_observations(self, index: AgentIndex, observations: Mapping[Agent, Any]) -> None:
        """Write these agents' observations, and pad the other rows."""
        try:
            values = index.pick(observations)
        except KeyError as missing:
            raise self._error(
                missing.args[0],
                f"expected an observation, but the env returned them only for "
                f"{brief(list(observations))}. Return one for each agent in env.agents, and a "
                "last one for each that is truncated",
            ) from None
        try:
            for writer in self._writers:
                writer.write(values, index.places, index.absent)
        except Misfit as misfit:
            raise self._error(
                index.agents[misfit.index],
                f"the observation {misfit}. Make the env and its observation_space agree",
            ) from None

    def write_rewards(self, index: AgentIndex, rewards: Mapping[Agent, Any]) -> None:
        """Write these agents' rewards into rows that are zero. A missing reward is 0."""
        if not (index.others.isdisjoint(rewards) or self.team.drops_stray_rewards):
            self._write_stray_rewards(index, rewards)
        try:
            packed = struct.pack(f"={len(index.places)}f", *index.pick(rewards))
            self._rewards[index.places if index.absent else ...] = np.frombuffer(packed, np.float32)
        except (KeyError, OverflowError, TypeError, struct.error):
            # This raises if an agent's reward is missing because its name is misspelt.
            known_rewards(self._copy, self._known, index.agents, rewards)
            for agent, place in zip(index.agents, index.places, strict=True):
                self._rewards[place] = self.checked_reward(agent, rewards.get(agent, 0))
                if lives := self._buffers.lives:
                    lives.unpaid[self._span.start + place] = agent not in rewards

    def _write_stray_rewards(self, index: AgentIndex, rewards: Mapping[Agent, Any]) -> None:
        """Write what the env paid to the team's other agents, which are out of the game."""
        for place in index.absent:
            given = rewards.get(agent := self.team.agents[place])
            if given is not None and (type(given) is np.ndarray or given):
                self._rewards[place] = reward = self.checked_reward(agent, given)
                if reward and not self._buffers.lives:
                    raise stray_reward(self._copy, agent, given)

    def write_flags(
        self,
        index: AgentIndex,
        flags: Mapping[Agent, tuple[bool, bool]],
        vanished: Collection[Agent],
    ) -> None:
        """Flag these agents as finished, in rows whose flags are clear."""
        terminated, truncated = zip(*index.pick(flags), strict=True)
        rows = index.rows if index.absent else self._span
        self._buffers.terminated[rows] = terminated
        self._buffers.truncated[rows] = truncated
        self._buffers.finished[rows] = True
        if vanished:
            self._buffers.unobserved[self.index(vanished).rows] = True

    def write_infos(
        self, index: AgentIndex, infos: Mapping[Any, Any], tables: dict[int, InfoTable]
    ) -> bool:
        """Add these agents' infos to the team's table. Return whether the table has masks."""
        agents = index.agents
        if not agents:
            return False
        if (table := tables.get(self._index)) is None:
            table = tables[self._index] = InfoTable()
        try:
            try:  # The fast path: an info for each of them, and no other entry.
                fits = type(infos) is dict and len(infos) == len(agents)
                added = fits and table.add_alike(index.rows, index.pick(infos))
            except KeyError:
                added = False
            if not added:
                table.add(index.rows, agent_infos(self._copy, self._known, agents, infos))
        except BadInfo as bad:
            agent = self.team.agents[bad.row - self._span.start]
            raise self._error(agent, f"the info {bad}. Leave it out of the info") from bad
        return _MASK in table or _MASKS in table

    def _make_index(self, places: list[int]) -> AgentIndex:
        absent = sorted(set(range(len(self.team.agents))).difference(places))
        agents = [self.team.agents[place] for place in places]
        rows = [self._span.start + place for place in places]
        pick = itemgetter(*agents) if len(agents) > 1 else lambda d: [d[agent] for agent in agents]
        return AgentIndex(agents, pick, places, absent, self._team_agents.difference(agents), rows)

    def checked_reward(self, agent: Agent, value: Any) -> Any:
        """The reward as a float32, or an error. None is no reward."""
        array = as_numbers(0 if value is None else value)
        if array is not None and array.size == 1:
            reward, changed = cast(array.reshape(()), self._rewards.dtype)
            if not changed:
                return reward
        cure = "Return one number"
        if array is not None and array.size > 1:
            cure += (
                ". To weigh several objectives, wrap the env in "
                "supersuit_next.reward_lambda_v0(env, lambda r: numpy.dot(r, weights))"
            )
        raise self._error(
            agent, f"expected a reward that a float32 holds, got {brief(value)}. {cure}"
        )

    def _error(self, agent: Agent, problem: str) -> VecEnvValueError:
        return VecEnvValueError(f"Copy {self._copy}, agent {agent!r}: {problem}.")


def _is_valid(leaf: Leaf, action: Any) -> bool:
    """Whether `step` would take it for an agent that acts. A Box's bounds are never enforced."""
    if isinstance(leaf.space, spaces.Box):
        return not np.isnan(action).any()
    return leaf.space.contains(action)


def discrete_members(space: spaces.Space[Any]) -> dict[int, Any] | None:
    """A small Discrete space's NumPy scalars by value. A look-up is quicker than a new one."""
    if isinstance(space, spaces.Discrete) and space.n <= _MOST_CHOICES:
        return _scalars(int(space.start), int(space.n), np.dtype(space.dtype))
    return None


@lru_cache(maxsize=16)
def _scalars(start: int, count: int, dtype: np.dtype[Any]) -> dict[int, Any]:
    return {number: dtype.type(number) for number in range(start, start + count)}


class StateRow:
    """Writes one copy's row of the state."""

    def __init__(self, copy: int, env: Any, tree: SpaceTree, buffers: Buffers) -> None:
        self._copy = copy
        self._env = env
        self._tree = tree
        self._writers = tree_writers(tree, buffers.state, slice(copy, copy + 1))

    def write(self, *, terminated: bool = False) -> None:
        """Ask the env for its state, and store it.

        Args:
            terminated: The game is over, and all who were still in it have terminated. No critic
                bootstraps from there, so the row is padded if the env has no state.
        """
        try:
            state = self._env.state()
        except Exception as error:
            if not terminated:  # a critic needs this state, and zeros would mislead it
                doing = "state(), which with_state=True needs until the game has terminated"
                raise env_error(self._copy, doing, error) from error
            state = self._tree.padding()  # as in MAgent2, once a team is extinct
        try:
            for writer in self._writers:
                writer.write([state], [0], [])
        except Misfit as misfit:
            raise VecEnvValueError(
                f"Copy {self._copy}: the state {misfit}. Make state() and state_space agree."
            ) from None
