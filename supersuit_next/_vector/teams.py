"""The vector env with one batch per team, and its constructor."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, Literal, NoReturn, Self, TypeAlias, Unpack

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.options import Options
from supersuit_next._core.spaces import is_maskable
from supersuit_next._core.states import State
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.frozen.layers import origin_of
from supersuit_next._policies.players import Policy
from supersuit_next._vector import selection
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.form import ReadyTeams
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import Seed, Stepped
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.team_view import TeamView, team_handle
from supersuit_next._vector.vector_env import CANNOT_CLONE_TEAMS, MultiAgentVecEnv

TeamsReset: TypeAlias = tuple[dict[str, Any], dict[str, InfoBatch]]
TeamsResult: TypeAlias = tuple[
    dict[str, Any],
    dict[str, NDArray[np.float32]],
    dict[str, NDArray[np.bool_]],
    dict[str, NDArray[np.bool_]],
    dict[str, InfoBatch],
]


def make_teams(
    env: EnvSource,
    num_copies: int = 1,
    *,
    teams: TeamRule | None = None,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> "TeamsVecEnv":
    """Make a vector env with one batch per team, each with its own spaces.

    Args:
        env: As in `make_vec`, and so are `num_copies`, `num_workers` and `env_kwargs`.
        teams: A dict from agent to team, a dict from team to its agents, or a function from agent
            to team. By default it is the name without its number: `adversary_0` is in `adversary`.
        **options: See `Options`. `pad=True` pads within each team.
    """
    rule = selection.team_rule(teams)
    return TeamsVecEnv(start_engine(env, num_copies, num_workers, env_kwargs, options, rule))


class TeamPart(MultiAgentVecEnv):
    """Describes one team's rows in an env of teams, and can be neither stepped nor reset.

    Attributes:
        whole: The env of teams, with any wrappers that it has.
        team: The team's name.
    """

    def __init__(self, whole: Any, team: str) -> None:
        engine = whole.unwrapped._engine
        index = list(whole.teams).index(team)
        super().__init__(engine, _Unplayable(team), team_handle(engine, index))
        self.whole, self.team = whole, team
        self.single_observation_space = whole.single_observation_space[team]
        self.single_action_space = whole.single_action_space[team]

    @property
    def np_random(self) -> np.random.Generator:
        """The generator of the env of teams."""
        generator: np.random.Generator = self.whole.unwrapped.np_random
        return generator

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self.whole.unwrapped.np_random = generator

    def action_masks(self, copies: Copies = None, **final: bool) -> NDArray[np.bool_]:
        """The legal actions of the team's rows."""
        by_team = self.whole.action_masks(copies, teams=self.team, **final)
        masks: NDArray[np.bool_] = by_team[self.team]
        return masks


@origin_of.register
def _no_origin(part: TeamPart) -> NoReturn:
    raise VecEnvTypeError(
        "One team's wrapper does not show the wrappers under it. Pass the env of all the teams, "
        f"with team={part.team!r}."
    )


class _Unplayable:
    """The stepper of a `TeamPart`."""

    def __init__(self, team: str) -> None:
        self._team = team

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise VecEnvTypeError(
            f"Team {self._team!r} cannot play alone. Step and reset the env of all the teams, or "
            "make a view of this one."
        )

    reset = send = recv = action_masks = identity = save = load = _refuse


class TeamsVecEnv(CopyAccess, Stepped[TeamsReset, TeamsResult, ReadyTeams]):
    """Copies of a parallel env with one batch per team. Make one with `make_teams`.

    What a `MultiAgentVecEnv` takes or gives per row is here a dict by team, and what it has per
    copy is the same. Row `c * A + j` of a team with `A` agents is its agent `j` in copy `c`.

    A step needs actions for every team, even one that has died out. A `"reset_mask"` has a mask for
    each team, and a copy is reset if the live rows of all its teams are selected.

    Attributes:
        teams: The agents of each team, in the order of its rows.
        possible_agents: All the agents of one copy, in the env's order.
        num_envs: The number of rows of each team.
        row_agents: The agent of each row of each team.
        row_copies: The copy of each row of each team.
        single_observation_space: The observation space of one row of each team.
        single_action_space: The action space of one row of each team.
    """

    _np_random: np.random.Generator | None = None

    def __init__(self, _engine: Engine) -> None:
        teams = _engine.layout.teams
        members = {team.name: list(team.agents) for team in teams}
        super().__init__(_engine, _engine, EnvHandle(_engine, as_dicts=True, grouping=members))
        form, copies = self._handle.form, np.arange(self.num_copies)
        self.teams: dict[str, list[Any]] = {name: [*agents] for name, agents in members.items()}
        self.possible_agents: list[Any] = list(_engine.layout.agents)
        self.num_envs: dict[str, int] = form.join(map(form.num_rows, teams))
        self.row_agents = {name: agents * len(copies) for name, agents in members.items()}
        self.row_copies = {name: copies.repeat(len(agents)) for name, agents in members.items()}
        # Copies, so that sampling from them never advances a generator that an env uses.
        self.single_observation_space: spaces.Dict = form.join_spaces(
            deepcopy(team.observation.space) for team in teams
        )
        self.single_action_space: spaces.Dict = form.join_spaces(
            deepcopy(team.action.space) for team in teams
        )

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that wrappers draw from. `reset(seed=)` seeds it, as in Gymnasium."""
        if self._np_random is None:
            self._np_random = np.random.default_rng()
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random = generator

    @property
    def unwrapped(self) -> Self:
        """This env itself, as for a Gymnasium vector env."""
        return self

    @cached_property
    def observation_space(self) -> spaces.Dict:
        """The space of each team's batch of observations."""
        space: spaces.Dict = self._handle.form.batch_space(self.single_observation_space)
        return space

    @cached_property
    def action_space(self) -> spaces.Dict:
        """The space of each team's batch of actions. Its `sample()` is what `step` takes."""
        space: spaces.Dict = self._handle.form.batch_space(self.single_action_space)
        return space

    @property
    def episode_starts(self) -> dict[str, NDArray[np.bool_]]:
        """For each row of each team: whether it holds the first observation of an episode."""
        return {name: self._batcher.episode_starts(i) for i, name in enumerate(self.teams)}

    def view(
        self,
        team: str,
        opponents: Policy | Mapping[str, Policy] | None = None,
        *,
        deterministic: bool = False,
        sides: TeamRule | None = None,
    ) -> TeamView:
        """An ordinary vector env of one team, over these same copies. Reset it before stepping.

        Args:
            team: The team whose rows it has.
            opponents: One `Policy` for all other teams, or a dict by team. It is called once per
                step for each of its teams, on all that team's rows, and may keep the observations.
            deterministic: Whether models take their likeliest action, rather than sampling one.
            sides: Which teams are partners, for the scores of pools and `evaluate`: a dict such as
                `{"us": ["knight", "archer"], "them": ["zombie"]}`, or a function from team to side.
                By default `red_0`'s team and `red_1`'s are.
        """
        return TeamView(self._engine, team, opponents, deterministic, sides)

    def action_masks(
        self, copies: Copies = None, *, teams: Iterable[str] | None = None, final: bool = False
    ) -> dict[str, NDArray[np.bool_]]:
        """The legal actions of each team's rows, as `MultiAgentVecEnv.action_masks` gives them.

        Args:
            copies: Whose rows to give. None is every copy's.
            teams: Which teams to give. None is all, which then must all have discrete actions.
            final: Whether a row that was just truncated gets its last observation's mask.
        """
        known = list(self.teams)
        given = known if teams is None else [teams] if isinstance(teams, str) else teams
        names = [choose("the team", name, known) for name in given]
        maskable = [name for name, space in self.single_action_space.items() if is_maskable(space)]
        for name in names:
            if maskable and name not in maskable:
                raise VecEnvTypeError(
                    f"Team {name!r} has the action space {self.single_action_space[name]}, which "
                    f"has no masks. Ask for the others: action_masks(teams={maskable})."
                )
        chosen = selection.chosen_copies(copies, self.num_copies)
        return {name: self._engine.action_masks(known.index(name), chosen, final) for name in names}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(num_copies={self.num_copies}, num_envs={self.num_envs}, "
            f"num_workers={self.num_workers})"
        )

    def __reduce__(self) -> NoReturn:
        raise VecEnvTypeError(CANNOT_CLONE_TEAMS)

    def _seed_np_random(self, seed: Seed) -> None:
        if isinstance(seed, int | np.integer):
            self._np_random = np.random.default_rng(seed)

    def _identity(self) -> State:
        return {**super()._identity(), "the teams": list(self.teams)}
