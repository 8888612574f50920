"""skrl's two kinds of wrapper: one over rows, and one with dicts by agent."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch
from gymnasium import Space, spaces
from skrl import config  # type: ignore[import-untyped]
from skrl.envs.wrappers.torch import MultiAgentEnvWrapper, Wrapper  # type: ignore[import-untyped]
from skrl.utils.spaces import torch as skrl_spaces  # type: ignore[import-untyped]

from supersuit_next._core.arguments import brief
from supersuit_next._core.batch import Flags
from supersuit_next._core.errors import NO_COPY_STEPPED, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Agent, Team, TeamRule
from supersuit_next._core.options import Options
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.stacks import nearest, vector_layers
from supersuit_next._vector.same_step import closed_on_error
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.teams import TeamsVecEnv, make_teams
from supersuit_next._vector.transitions import Transitions
from supersuit_next.skrl._agents import OUTCOME, Outcome


def make_env(
    env: EnvSource,
    num_copies: int = 1,
    *,
    teams: TeamRule | None = None,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> Any:
    """Make skrl's multi-agent wrapper, for IPPO and MAPPO, from the arguments of `make_teams`.

    It is `wrap` around an env of teams with `finish="together"`. MAPPO needs `with_state=True`.
    """
    options = {"autoreset_mode": "SameStep", "finish": "together", **options}
    envs: Any = make_teams(
        env, num_copies, teams=teams, num_workers=num_workers, env_kwargs=env_kwargs, **options
    )
    with closed_on_error(envs):
        return wrap(envs)


def wrap(envs: Any) -> Any:
    """Put a vector env into skrl's wrapper, in place of skrl's own `wrap_env`.

    No step is spent on a reset. Where an episode ends, skrl's agents record its last observation
    and state, and those that have `time_limit_bootstrap` get it turned on. That takes the step's
    `infos`, so a training loop of your own must pass them to `record_transition`.

    As with skrl's own vector envs, the first `reset` has the seed of `skrl.utils.set_seed`, and
    later ones return the observations of the games under way.

    skrl cannot skip a row, so a step is refused if an agent waits or is out of its game. With
    `finish="together"` none is ever out, since every agent's episode is the whole game.

    Args:
        envs: What `make_vec` gives, or a view: each row is then an env to a single-agent learner.
            Or what `make_teams` gives, for a multi-agent one. Either may be under wrappers.
    """
    *_, base = vector_layers(envs)
    return (_Agents if isinstance(base, TeamsVecEnv) else _Rows)(envs)


class _Skin:
    """What both wrappers share. Each says how values by team are shown to skrl."""

    device: torch.device
    num_envs: int
    _env: Any

    def __init__(self, envs: Any) -> None:
        self._games = games = Transitions(envs, "skrl")
        super().__init__(envs)  # type: ignore[call-arg]
        if games.handle.settings.autoreset_mode.value == "Disabled":
            raise VecEnvValueError('skrl never resets a copy. Drop autoreset_mode="Disabled".')
        has_state = games.handle.settings.with_state
        self._state_space = nearest(envs, "state_space") if has_state else None
        for index, team in enumerate(games.handle.form.teams):
            whose = f"of {team.agents[0]!r}"
            _check_space("observation", whose, games.observation_trees[index].space)
            _check_space("action", whose, games.action_trees[index].space)
        if has_state:
            _check_space("state", "of the env", self._state_space)
        self._latest: list[Any] = []  # the last result of each team
        self._results_seen = -1

    def reset(self) -> tuple[Any, Any]:
        games = self._games
        if self._results_seen != games.handle.num_results:  # or the games simply go on
            self._latest = games.reset(None if self._latest else config.torch.key, None)
            self._results_seen = games.handle.num_results
        return self._observed([each.observations for each in self._latest]), self._infos()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        games = self._games
        for team, facts in zip(games.handle.form.teams, games.handle.last_facts(), strict=False):
            _refuse_padding(team, facts.arrays.in_game)
        arrays = [
            skrl_spaces.untensorize_space(
                tree.space,
                skrl_spaces.unflatten_tensorized_space(tree.space, batch.detach()),
                squeeze_batch_dimension=False,
            )
            for tree, batch in zip(games.action_trees, self._join(actions), strict=True)
        ]
        self._results_seen = -1  # so that after an error, `reset` does reset
        self._latest = steps = games.step(arrays)
        self._results_seen = games.handle.num_results
        by_rows = []
        for step in steps:
            done = step.change.finished
            # skrl bootstraps wherever a row is truncated, even from padding or after a termination.
            cut_off = done > (step.terminated | step.change.vanished)
            columns = step.rewards, done > cut_off, cut_off
            by_rows.append([torch.tensor(each[:, None], device=self.device) for each in columns])
        rewards, terminated, truncated = map(self._show, zip(*by_rows, strict=True))
        observations, infos = self._observed([each.observations for each in steps]), self._infos()
        if any(step.change.finished.any() for step in steps):
            states = self._states(None if self._state_space is None else games.next_state())
            last = self._observed([each.next_observations for each in steps])
            infos[OUTCOME] = Outcome(observations, last, states)
        return observations, rewards, terminated, truncated, infos

    def state(self) -> Any:
        return self._states(None if self._state_space is None else nearest(self._env, "state")())

    def render(self) -> tuple[Any, ...]:
        return self._games.handle.frames()

    def close(self) -> None:
        self._env.close()

    def _observed(self, batches: Sequence[Any]) -> Any:
        pairs = zip(self._games.observation_trees, batches, strict=True)
        return self._show([self._flat(tree.space, batch) for tree, batch in pairs])

    def _flat(self, space: Space[Any] | None, batch: Any) -> Any:
        tensors = skrl_spaces.tensorize_space(space, batch, device=self.device)
        return skrl_spaces.flatten_tensorized_space(tensors)

    def _checked(self, whose: str, actions: Any, team: int) -> torch.Tensor:
        space = self._games.action_trees[team].space
        shape = self.num_envs, skrl_spaces.compute_space_size(space, occupied_size=True)
        if not isinstance(actions, torch.Tensor) or actions.shape != shape:
            raise VecEnvValueError(
                f"Expected the actions{whose} to be a tensor of shape {shape}, as skrl flattens "
                f"{space}, got {brief(actions)}. {NO_COPY_STEPPED}"
            )
        return actions

    @abstractmethod
    def _show(self, tensors: Sequence[torch.Tensor]) -> Any:
        """What skrl gets, given a tensor for the rows of each team."""

    @abstractmethod
    def _join(self, actions: Any) -> list[torch.Tensor]:
        """A tensor for the rows of each team, given skrl's actions."""

    @abstractmethod
    def _states(self, by_copy: Any) -> Any:
        """What skrl gets, given each copy's state, or None."""

    @abstractmethod
    def _infos(self) -> dict[Any, Any]:
        """The infos of the last result, in a new dict."""


class _Rows(_Skin, Wrapper):  # type: ignore[misc]
    @property
    def observation_space(self) -> Space[Any]:
        return self._games.observation_trees[0].space

    @property
    def action_space(self) -> Space[Any]:
        return self._games.action_trees[0].space

    @property
    def state_space(self) -> Space[Any] | None:
        return self._state_space

    def _show(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return tensors[0]

    def _join(self, actions: Any) -> list[torch.Tensor]:
        return [self._checked("", actions, 0)]

    def _states(self, by_copy: Any) -> Any:
        states = self._flat(self._state_space, by_copy)
        return None if states is None else states.repeat_interleave(len(self._games.places), dim=0)

    def _infos(self) -> dict[Any, Any]:
        return dict(self._latest[0].infos)


class _Agents(_Skin, MultiAgentEnvWrapper):  # type: ignore[misc]
    @property
    def num_envs(self) -> int:  # type: ignore[override]
        return self._games.handle.num_copies

    @property
    def agents(self) -> list[Agent]:
        return list(self._games.places)  # skrl resets a lone copy if this is empty

    @property
    def observation_spaces(self) -> dict[Agent, Space[Any]]:
        return self._spaces(self._games.observation_trees)

    @property
    def action_spaces(self) -> dict[Agent, Space[Any]]:
        return self._spaces(self._games.action_trees)

    @property
    def state_spaces(self) -> dict[Agent, Space[Any] | None]:
        return dict.fromkeys(self.agents, self._state_space)

    def _spaces(self, trees: Sequence[SpaceTree]) -> dict[Agent, Space[Any]]:
        return {agent: trees[team].space for agent, (team, _) in self._games.places.items()}

    def _show(self, tensors: Sequence[torch.Tensor]) -> dict[Agent, torch.Tensor]:
        places = self._games.places.items()
        return {agent: tensors[team][rows].contiguous() for agent, (team, rows) in places}

    def _join(self, actions: Any) -> list[torch.Tensor]:
        by_team("the actions", actions, self.agents, "agents")
        return [
            torch.stack(
                [self._checked(f" of {agent!r}", actions[agent], index) for agent in team.agents], 1
            ).flatten(0, 1)
            for index, team in enumerate(self._games.handle.form.teams)
        ]

    def _states(self, by_copy: Any) -> dict[Agent, Any]:
        return dict.fromkeys(self.agents, self._flat(self._state_space, by_copy))

    def _infos(self) -> dict[Any, Any]:
        return self._games.by_agent([each.infos for each in self._latest])


def _refuse_padding(team: Team, in_game: Flags) -> None:
    if not in_game.all():
        raise VecEnvValueError(
            f"skrl stores every row, but that of {team.who(int(in_game.argmin()))} is padding, "
            f'since its agent is not in the game. Make the env with finish="together". '
            f"{NO_COPY_STEPPED}"
        )


def _check_space(kind: str, whose: str, space: Any) -> None:
    for leaf in SpaceTree(space).leaves:
        part = leaf.space
        fits = isinstance(part, spaces.Box)
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            fits = len(leaf.shape) < 2 and not (kind == "action" and np.any(part.start))
        if not fits:
            raise VecEnvTypeError(
                f"skrl cannot hold the {kind}{leaf.label} {whose}, which is {part}. It takes Box, "
                "Discrete and flat MultiDiscrete spaces, with actions that start at 0. Convert it "
                "in a wrapper of the env."
            )
