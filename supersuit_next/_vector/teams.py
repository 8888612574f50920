"""The vector env with one batch per team, and its constructor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, TypeVar, Unpack, cast

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike, NDArray

from supersuit_next._core.arguments import choose, count
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.options import Options, ResetOptions
from supersuit_next._core.spaces import MASKABLE
from supersuit_next._core.states import State
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Policy
from supersuit_next._vector import selection
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.selection import by_team, copies_of_rows, read_mask, take_reset_mask
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.team_view import TeamView
from supersuit_next._vector.vector_env import CANNOT_CLONE_TEAMS, MultiAgentVecEnv, Seed
from supersuit_next._vector.view import Control

_T = TypeVar("_T")
TeamsResult: TypeAlias = tuple[
    dict[str, Any],
    dict[str, NDArray[np.float32]],
    dict[str, NDArray[np.bool_]],
    dict[str, NDArray[np.bool_]],
    dict[str, InfoBatch],
]


class ReadyTeams(NamedTuple):
    """What `TeamsVecEnv.recv` returns: the fields of a `ReadyBatch`, each as a dict by team."""

    observations: dict[str, Any]
    rewards: dict[str, NDArray[np.float32]]
    terminated: dict[str, NDArray[np.bool_]]
    truncated: dict[str, NDArray[np.bool_]]
    infos: dict[str, InfoBatch]
    rows: dict[str, NDArray[np.intp]]


def make_teams(
    env: EnvSource,
    num_copies: int = 1,
    *,
    teams: TeamRule | None = None,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> TeamsVecEnv:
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
    """Describes one team's rows in a `TeamsVecEnv`, and can be neither stepped nor reset."""

    def __init__(self, _engine: Engine, _team: int) -> None:
        super().__init__(_engine, _team)
        self.team = _engine.layout.teams[_team].name

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise VecEnvTypeError(
            f"Team {self.team!r} cannot play alone. Step and reset the env of all the teams, or "
            "make a view of this one."
        )

    step_async = step_wait = _reset = _send = _receive = _identity = _refuse


class TeamsVecEnv(CopyAccess):
    """Copies of a parallel env with one batch per team. Make one with `make_teams`.

    What a `MultiAgentVecEnv` takes or gives per row is here a dict by team, and what it has per
    copy is the same. Row `c * A + j` of a team with `A` agents is its agent `j` in copy `c`.

    Attributes:
        teams: The agents of each team, in the order of its rows.
        possible_agents: All the agents of one copy, in the env's order.
        num_envs: The number of rows of each team.
        row_agents: The agent of each row of each team.
        row_copies: The copy of each row of each team.
        single_observation_space: The observation space of one row of each team.
        single_action_space: The action space of one row of each team.
    """

    def __init__(self, _engine: Engine) -> None:
        super().__init__(_engine)
        self._control = Control()
        self._names = [team.name for team in _engine.layout.teams]
        self._parts = parts = [TeamPart(_engine, i) for i in range(len(self._names))]
        self.possible_agents: list[Any] = list(_engine.layout.agents)
        self.teams = self._named(part.possible_agents for part in parts)
        self.num_envs = self._named(part.num_envs for part in parts)
        self.row_agents = self._named(part.row_agents for part in parts)
        self.row_copies = self._named(part.row_copies for part in parts)
        self.single_observation_space = self._space(lambda part: part.single_observation_space)
        self.single_action_space = self._space(lambda part: part.single_action_space)

    @cached_property
    def observation_space(self) -> spaces.Dict:
        """The space of each team's batch of observations."""
        return self._space(lambda part: part.observation_space)

    @cached_property
    def action_space(self) -> spaces.Dict:
        """The space of each team's batch of actions. Its `sample()` is what `step` takes."""
        return self._space(lambda part: part.action_space)

    @property
    def episode_starts(self) -> dict[str, NDArray[np.bool_]]:
        """For each row of each team: whether it holds the first observation of an episode."""
        return self._named(part.episode_starts for part in self._parts)

    def view(
        self,
        team: str,
        opponents: Policy | Mapping[str, Policy] | None = None,
        *,
        deterministic: bool = False,
    ) -> TeamView:
        """An ordinary vector env of one team, over these same copies. Reset it before stepping.

        Args:
            team: The team whose rows it has.
            opponents: One `Policy` for all other teams, or a dict by team. It is called once per
                step for each of its teams, on all that team's rows, and may keep the observations.
            deterministic: Whether models take their likeliest action, rather than sampling one.
        """
        return TeamView(self._engine, self._control, team, opponents, deterministic)

    def reset(
        self, *, seed: Seed = None, options: ResetOptions = None
    ) -> tuple[dict[str, Any], dict[str, InfoBatch]]:
        """Begin new games, and return each team's observations and infos.

        The arguments are those of `MultiAgentVecEnv.reset`, but a `"reset_mask"` is a dict with a
        mask for each team. A copy is reset if the live rows of all its teams are selected.
        """
        given, options = take_reset_mask(options, lambda m: by_team("reset_mask", m, self._names))
        masks = None if given is None else list(map(read_mask, given, self.num_envs.values()))
        observations, *_, infos = self._results(self._engine.reset(seed, options, masks))
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> TeamsResult:
        """Step every copy. Return observations, rewards, terminated, truncated and infos by team.

        Args:
            actions: A batch for each team, even one that has died out. If any action is refused,
                no copy steps.
        """
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Mapping[str, Any]) -> None:
        """Start a step. Workers begin at once, and the caller may reuse `actions`."""
        self._engine.send(by_team("the actions", actions, self._names))
        self._control.holder = None

    def step_wait(self) -> TeamsResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._results(self._engine.receive_all())

    def send(self, actions: Mapping[str, Any], rows: Mapping[str, ArrayLike] | None = None) -> None:
        """Start a step of some copies, without waiting for any other. `recv` collects it.

        Args:
            actions: For each team, one for each of its `rows`.
            rows: For each team, all its rows in the same copies, as `recv` gave them. None is
                every row, as after a reset.
        """
        if rows is None:
            rows = self._named(np.arange(part.num_envs) for part in self._parts)
        given = zip(by_team("rows", rows, self._names), self._engine.layout.teams, strict=True)
        numbers, copies = zip(
            *(copies_of_rows(each, team, self.num_copies) for each, team in given), strict=True
        )
        if any(set(each) != set(copies[0]) for each in copies):
            raise VecEnvValueError(
                f"Expected every team's rows to be of the same copies, got the copies "
                f"{self._named(copies)}. Pass the rows that recv returned."
            )
        self._engine.send(by_team("the actions", actions, self._names), numbers, copies[0])
        self._control.holder = None

    def recv(self, num_copies: int | None = None) -> ReadyTeams:
        """Wait for the first copies to finish their steps, as `MultiAgentVecEnv.recv` does."""
        wanted = None if num_copies is None else count("num_copies", num_copies, least=1)
        copies, batches = self._engine.receive(wanted)
        rows = self._named(team.row_numbers(copies) for team in self._engine.layout.teams)
        return ReadyTeams(*self._results(batches), rows)

    def action_masks(
        self, copies: Copies = None, *, teams: Iterable[str] | None = None
    ) -> dict[str, NDArray[np.bool_]]:
        """The legal actions of each team's rows, as `MultiAgentVecEnv.action_masks` gives them.

        Args:
            copies: Whose rows to give. None is every copy's.
            teams: Which teams to give. None is all, which then must all have discrete actions.
        """
        given = self._names if teams is None else [teams] if isinstance(teams, str) else teams
        names = [choose("the team", name, self._names) for name in given]
        maskable = [
            name for name, space in self.single_action_space.items() if isinstance(space, MASKABLE)
        ]
        for name in names:
            if maskable and name not in maskable:
                raise VecEnvTypeError(
                    f"Team {name!r} has the action space {self.single_action_space[name]}, which "
                    f"has no masks. Ask for the others: action_masks(teams={maskable})."
                )
        chosen = selection.chosen_copies(copies, self.num_copies)
        return {name: self._engine.action_masks(self._names.index(name), chosen) for name in names}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(num_copies={self.num_copies}, num_envs={self.num_envs}, "
            f"num_workers={self.num_workers})"
        )

    def __reduce__(self) -> NoReturn:
        raise VecEnvTypeError(CANNOT_CLONE_TEAMS)

    def _identity(self) -> State:
        return {**super()._identity(), "the teams": self._names}

    def _load(self, state: State, *, truncate: bool) -> tuple[dict[str, Any], dict[str, InfoBatch]]:
        observations, *_, infos = self._results(self._engine.load(state, truncate=truncate))
        return observations, infos

    def _named(self, values: Iterable[_T]) -> dict[str, _T]:
        return dict(zip(self._names, values, strict=True))

    def _space(self, space_of: Callable[[MultiAgentVecEnv], Space[Any]]) -> spaces.Dict:
        # From pairs, because a Dict space sorts the keys of a dict.
        return spaces.Dict(list(self._named(map(space_of, self._parts)).items()))

    def _results(self, batches: list[Batch]) -> TeamsResult:
        self._control.holder = None
        return cast(TeamsResult, tuple(map(self._named, zip(*batches, strict=True))))
