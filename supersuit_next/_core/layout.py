"""Which agent of which copy is in which row, and the spaces of those rows."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.spaces import SpaceTree

Agent: TypeAlias = Any  # usually a str; PettingZoo allows any hashable
TeamRule: TypeAlias = Mapping[Any, Any] | Callable[[Any], str]


class Unification(NamedTuple):
    """An env's own spaces, and the options that make them fit its teams' batches.

    It is all that `make_plan` needs, so workers send it and frozen policies store it.
    """

    observation_spaces: dict[Agent, Space[Any]]
    action_spaces: dict[Agent, Space[Any]]
    teams: dict[str, tuple[Agent, ...]]
    pad: bool  # in a `CopySpec`, only if it changes some space
    agent_id: bool


@dataclass(frozen=True)
class CopySpec:
    """What one copy says about itself before it is reset."""

    name: str
    agents: tuple[Agent, ...]
    teams: dict[str, tuple[Agent, ...]]
    observation_spaces: dict[Agent, Space[Any]]
    action_spaces: dict[Agent, Space[Any]]
    unification: Unification  # how those spaces came from the env's own
    state_space: Space[Any] | None  # only if it was asked for
    render_mode: str | None
    metadata: dict[str, Any]
    options: dict[str, Any]  # those of the one-copy vector env that the factory returned
    replaces_nan: bool  # it has one of the wrappers whose job is to catch NaN actions
    observed_masks_mislead: bool  # a wrapper delays them, or changes what actions mean
    batched: bool  # it is one of the copies of a user's `BatchedEnv`
    lockstep: bool  # and that one can step only all its copies at once
    turn_based: bool  # it is an `AECEnv`
    may_wait: bool  # it is a parallel env whose agents may sit out a step


@dataclass(frozen=True)
class Team:
    """Agents that share their spaces and one batch: row `c * A + j` is `agents[j]` of copy `c`."""

    name: str
    agents: tuple[Agent, ...]
    observation: SpaceTree
    action: SpaceTree
    takes_nan: bool  # every copy replaces NaN in Box actions, so they are not refused
    takes_turns: bool = False  # one agent of a copy acts at a time, and a caller sees only that row
    drops_stray_rewards: bool = False  # those of agents that are out of the game: `finish="alone"`

    def rows(self, copies: Sequence[int]) -> slice | NDArray[np.intp]:
        """The rows of some copies in rising order: a slice, if they are neighbours."""
        run, width = select(copies), len(self.agents)
        if isinstance(run, slice):
            return slice(run.start * width, run.stop * width)
        return self.row_numbers(copies)

    def row_numbers(self, copies: Sequence[int]) -> NDArray[np.intp]:
        """The rows of any copies."""
        width = len(self.agents)
        return (np.array(copies, np.intp)[:, None] * width + np.arange(width)).reshape(-1)

    def who(self, row: int) -> str:
        """The copy and agent of a row, for error messages."""
        copy, place = divmod(row, len(self.agents))
        return f"copy {copy}, agent {self.agents[place]!r}"


@dataclass(frozen=True)
class Layout:
    """All that is needed to lay out the buffers. A plain vector env has one team."""

    num_copies: int
    agents: tuple[Agent, ...]
    teams: tuple[Team, ...]
    state: SpaceTree | None
    keeps_final_obs: bool
    old_names: bool = False  # it was made under SuperSuit's names, and ends episodes as that does
    may_wait: bool = False  # an agent of a parallel env may be in the game and not act
    together: bool = False  # `finish="together"`
    sharing: tuple[tuple[Agent, ...], ...] = ()  # with `team_reward`: the agents who share one


def select(copies: Sequence[int]) -> slice | list[int]:
    """An index for some copies in rising order: a slice, which gives views, if one will do."""
    if copies and copies[-1] - copies[0] == len(copies) - 1:
        return slice(copies[0], copies[-1] + 1)
    return list(copies)


def name_copies(copies: Sequence[int]) -> str:
    """Some neighbouring copies in words, for error messages."""
    if len(copies) == 1:
        return f"copy {copies[0]}"
    if len(copies) > 8:
        return f"copies {copies[0]} to {copies[-1]}"
    return f"copies {', '.join(map(str, copies))}"


def make_layout(
    specs: Sequence[CopySpec],
    *,
    keeps_final_obs: bool,
    old_names: bool = False,
    finish: str | None = None,
    team_reward: bool | TeamRule = False,
) -> Layout:
    """The layout of these copies, which must agree with each other."""
    first = specs[0]
    for copy, spec in enumerate(specs[1:], start=1):
        if spec is not specs[copy - 1]:
            check_same(first, spec, copy)
    teams = tuple(
        Team(
            name,
            agents,
            _shared_space("observation", first, name, old_names),
            _shared_space("action", first, name, old_names),
            takes_nan=all(spec.replaces_nan for spec in specs),
            takes_turns=first.turn_based,
            drops_stray_rewards=finish == "alone",
        )
        for name, agents in first.teams.items()
    )
    state = None if first.state_space is None else SpaceTree(first.state_space)
    sharing = first.teams if team_reward is True else {}
    if not isinstance(team_reward, bool):
        sharing = group_agents(first.agents, team_reward, "team_reward")
    return Layout(
        len(specs),
        first.agents,
        teams,
        state,
        keeps_final_obs,
        old_names,
        may_wait=any(spec.may_wait for spec in specs),
        together=finish == "together",
        sharing=tuple(sharing.values()),
    )


def check_same(first: CopySpec, other: CopySpec, copy: int) -> None:
    """Raise unless copy number `copy` has the agents and spaces that copy 0 was built with."""
    pairs: list[tuple[str, Any, Any]] = [("possible_agents", first.agents, other.agents)]
    if first.agents == other.agents:
        pairs += [("teams", first.teams, other.teams)]
        pairs += [("options", _comparable(first.options), _comparable(other.options))]
        pairs += [("being in a BatchedEnv", first.batched, other.batched)]
        pairs += [("lockstep", first.lockstep, other.lockstep)]
        pairs += [("state_space", first.state_space, other.state_space)]
        for agent in first.agents:
            pairs += [
                (f"{kind} space for agent {agent!r}", ours[agent], theirs[agent])
                for kind, ours, theirs in (
                    ("observation", first.observation_spaces, other.observation_spaces),
                    ("action", first.action_spaces, other.action_spaces),
                )
            ]
    # Comparing spaces is slow, and most agents share the same pair of objects.
    compared: set[Hashable] = set()
    for what, expected, found in pairs:
        if (id(expected), id(found)) not in compared and expected != found:
            raise VecEnvValueError(
                f"Copy {copy} differs from copy 0 in its {what}: expected {expected}, got {found}. "
                "Build every copy with the same agents and spaces."
            )
        compared.add((id(expected), id(found)))


def group_agents(
    agents: Sequence[Agent], rule: TeamRule | None, option: str = "teams"
) -> dict[str, tuple[Agent, ...]]:
    """Sort agents into teams, both in the order of `agents`. With no rule, all are in one team."""
    if rule is None:
        return {"": tuple(agents)}
    team_of = _team_by_agent(rule, agents, option).get if isinstance(rule, Mapping) else rule
    teams: dict[str, list[Agent]] = {}
    for agent in agents:
        name = team_of(agent)
        if not isinstance(name, str) or not name:
            raise VecEnvValueError(
                f"{option}= must give each of {list(agents)} a team name (a non-empty str), but "
                f"agent {agent!r} got {name!r}."
            )
        teams.setdefault(name, []).append(agent)
    return {name: tuple(members) for name, members in teams.items()}


def name_prefix(agent: Agent) -> str:
    """The default team of an agent: `adversary_0` is in `adversary`."""
    prefix, _, number = str(agent).rpartition("_")
    return prefix if prefix and number.isdigit() else str(agent)


def _comparable(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in which copies must agree."""
    return {name: value for name, value in options.items() if name != "autoreset_options"}


def _team_by_agent(
    rule: Mapping[Any, Any], agents: Sequence[Agent], option: str
) -> dict[Agent, Any]:
    """Read a mapping either way round: agent to team, or team to agents."""
    if all(isinstance(value, list | tuple | set | frozenset) for value in rule.values()):
        pairs = [(agent, team) for team, members in rule.items() for agent in members]
    else:
        pairs = list(rule.items())
    team_of: dict[Agent, Any] = {}
    for agent, team in pairs:
        if agent not in agents or agent in team_of:
            problem = "twice" if agent in team_of else "but the env has no such agent"
            raise VecEnvValueError(
                f"{option}= names {agent!r} {problem}. Name each of {list(agents)} once."
            )
        team_of[agent] = team
    return team_of


def _shared_space(kind: str, spec: CopySpec, team: str, old_names: bool) -> SpaceTree:
    spaces = spec.action_spaces if kind == "action" else spec.observation_spaces
    agents = spec.teams[team]
    space = spaces[agents[0]]
    for agent in agents:
        if spaces[agent] is not space and spaces[agent] != space:
            cure = "Pass pad=True to pad them to a common space"
            if team:
                cure += f", or split team {team!r} with teams="
            elif not spec.turn_based:
                cure += ", or use make_teams to get a batch per team"
            if old_names:
                wrapper = "pad_action_space_v0" if kind == "action" else "pad_observations_v0"
                cure = f"Wrap the env in {wrapper} first, to pad them to a common space"
            raise VecEnvValueError(
                f"The rows of a batch share one {kind} space, but agent {agents[0]!r} has {space} "
                f"and agent {agent!r} has {spaces[agent]}. {cure}."
            )
    return SpaceTree(space)


def copies_to_reset(
    selected: Sequence[NDArray[np.bool_]], live: Sequence[NDArray[np.bool_]], num_copies: int
) -> list[int]:
    """The copies in which some row is selected, and every live one. Each team has one array."""
    chosen = np.hstack([mask.reshape(num_copies, -1) for mask in selected])
    alive = np.hstack([mask.reshape(num_copies, -1) for mask in live])
    left_out = (alive & ~chosen).any(axis=1)
    for copy in np.flatnonzero(left_out & (alive & chosen).any(axis=1)):
        raise VecEnvValueError(
            f"reset_mask selects {(alive & chosen)[copy].sum()} of the {alive[copy].sum()} live "
            f"rows of copy {copy}, but a copy can only be reset whole. Select all or none of them."
        )
    return np.flatnonzero(chosen.any(axis=1) & ~left_out).tolist()
