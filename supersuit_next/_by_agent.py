"""PettingZoo's parallel API for all copies at once."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.batch import Batch, Flags
from supersuit_next._core.errors import (
    NO_COPY_STEPPED,
    VecEnvAttributeError,
    VecEnvStateError,
    VecEnvValueError,
)
from supersuit_next._core.layout import Agent
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.spaces import Leaf, walk
from supersuit_next._core.stacks import nearest
from supersuit_next._vector.protocol import Seed
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.transitions import Transition, Transitions

_BY_COPY = ("state", "state_space", "seeds", "call", "get_attr", "set_attr", "closed", "metadata")


class ByAgent:
    """A vector env as dicts by agent, whose arrays have an entry per copy.

    Every dict has every one of `possible_agents`, and all that is returned belongs to the caller.

    - A game that ends is replaced in the same step, so no step is spent on a reset. Only with
      `autoreset_mode="Disabled"` does it wait for `reset`.
    - An agent that is out of its game sees padding, and is `terminated` on every step. So a game is
      over when all its agents are flagged. A step is refused if an agent waits.
    - `infos[agent]` is an `InfoBatch`. Its `"agent_mask"` says where the next action will be used,
      and `"final_info"` has the info with which the agent finished. While any action is illegal,
      `"action_mask"` has what `action_masks()` gives, which is where AgileRL looks.

    `state`, `state_space`, `seeds`, `call`, `get_attr`, `set_attr`, `closed` and `metadata` are the
    vector env's. AgileRL takes this for one of its own vector envs.

    Args:
        envs: What `make_teams` or `make_vec` gives, or a view, bare or under wrappers. Its spaces
            must be of fixed size.

    Attributes:
        vector_env: `envs`. Step and reset only through this adapter.
        num_envs: The number of copies.
        possible_agents: The agents of one copy.
        agents: The same, whoever is in the games.
        num_agents: How many they are.
    """

    def __init__(self, envs: Any) -> None:
        self._games = games = Transitions(envs, "ByAgent")
        self.vector_env = envs
        self.num_envs: int = games.handle.num_copies
        self.possible_agents: list[Agent] = list(games.places)
        self.agents: list[Agent] = list(games.places)
        self.num_agents = len(self.agents)
        self._batched_spaces: dict[tuple[str, Agent], Space[Any]] = {}
        self._steps: list[Transition] = []

    def single_observation_space(self, agent: Agent) -> Space[Any]:
        """The space of the agent's observation in one copy."""
        return self._games.observation_trees[self._team_of(agent)].space

    def single_action_space(self, agent: Agent) -> Space[Any]:
        """The space of the agent's action in one copy."""
        return self._games.action_trees[self._team_of(agent)].space

    def observation_space(self, agent: Agent) -> Space[Any]:
        """The space of the agent's observations in all copies."""
        return self._batched("observation", agent, self.single_observation_space(agent))

    def action_space(self, agent: Agent) -> Space[Any]:
        """The space of the agent's actions in all copies. Its `sample()` is what `step` takes."""
        return self._batched("action", agent, self.single_action_space(agent))

    def reset(
        self, seed: Seed = None, options: ResetOptions = None
    ) -> tuple[dict[Agent, Any], dict[Agent, Any]]:
        """Begin new games, and return the observations and infos.

        The arguments are the vector env's, except that a `"reset_mask"` has a bool per copy.
        """
        chosen = None
        if isinstance(options, Mapping) and "reset_mask" in options:
            rest = dict(options)
            chosen, options = np.asarray(rest.pop("reset_mask")), rest or None
            if chosen.dtype != np.bool_ or chosen.shape != (self.num_envs,):
                raise VecEnvValueError(
                    f'Expected "reset_mask" to have a bool for each of the {self.num_envs} copies, '
                    f"as game_ended does, got {brief(chosen)}."
                )
        batches, self._steps = self._games.reset(seed, options, chosen), []
        return self._games.by_agent([each.observations for each in batches]), self._infos(batches)

    def step(self, actions: Mapping[Agent, Any]) -> tuple[dict[Agent, Any], ...]:
        """Step every copy, and return observations, rewards, terminated, truncated and infos.

        Args:
            actions: For every agent, an array, list or CPU tensor with an action for each copy.
                Those that `"agent_mask"` does not mark are ignored, and may be NaN. If any is
                refused, no copy steps.
        """
        self._steps = steps = self._games.step(self._join(actions))
        return (
            self._games.by_agent([each.observations for each in steps]),
            self._games.by_agent([each.rewards for each in steps]),
            self._games.by_agent([each.terminated | each.absent for each in steps]),
            self._games.by_agent([each.truncated for each in steps]),
            self._infos(steps),
        )

    @property
    def game_ended(self) -> Flags:
        """For each copy: whether its game ended in the last step."""
        return self._games.ended.copy()

    @property
    def acted(self) -> dict[Agent, Flags]:
        """For each agent and copy: whether the last step was a real transition, to learn from.

        It is the `"agent_mask"` from before the step, but False where a crash lost the step.
        """
        nobody = self._games.rows_of(np.zeros(self.num_envs, np.bool_))
        return self._games.by_agent([each.change.acted for each in self._steps] or nobody)

    def action_masks(self) -> dict[Agent, Flags]:
        """The legal actions of each agent that has discrete ones, with a row per copy."""
        return self._games.by_agent(self._games.masks())

    def next_observations(self) -> dict[Agent, Any]:
        """The observations that the last step led to, which are the ones to store and bootstrap.

        Where an agent finished, this is its last, and `step` gave padding or a new game's first.
        """
        if not self._steps:
            raise VecEnvStateError("There are no next observations yet. Call step() first.")
        return self._games.by_agent([each.next_observations for each in self._steps])

    def next_state(self) -> Any:
        """Like `state()`, but with the last state of each game that has just ended."""
        return self._games.next_state()

    def next_action_masks(self) -> dict[Agent, Flags]:
        """The masks of `next_observations()`. A terminated agent's allows every action."""
        by_team = self._games.next_masks()
        for masks, step in zip(by_team, self._steps, strict=False):
            if masks is not None:  # which may have a new game's in these rows
                masks[step.terminated | step.absent] = True
        return self._games.by_agent(by_team)

    def render(self) -> tuple[Any, ...]:
        """A frame per copy."""
        return self._games.handle.frames()

    def close(self, **kwargs: Any) -> None:
        """Close the vector env."""
        self.vector_env.close(**kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name in _BY_COPY:
            return nearest(self.vector_env, name)
        raise VecEnvAttributeError(f"ByAgent has no attribute {name!r}. Try its vector_env.")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # AgileRL's training loops take any env for a single copy, unless `isinstance` says that it
        # is of this class of theirs. `isinstance` asks here when `type(self)` does not match. Only
        # AgileRL's own code gets that answer, which would mislead `pickle`, `dir` and the like.
        asker = sys._getframe().f_back  # noqa: SLF001
        if asker is None or not asker.f_globals.get("__name__", "").startswith("agilerl."):
            return type(self)
        return getattr(sys.modules.get("agilerl.vector.pz_vec_env"), "PettingZooVecEnv", type(self))

    def _team_of(self, agent: Agent) -> int:
        if agent not in self._games.places:
            raise VecEnvValueError(f"Expected one of the agents {self.agents}, got {agent!r}.")
        return self._games.places[agent][0]

    def _batched(self, kind: str, agent: Agent, single: Space[Any]) -> Space[Any]:
        if (kind, agent) not in self._batched_spaces:  # kept, so that it can be seeded
            # With a seed of its own, or teammates would all sample the same actions.
            self._batched_spaces[kind, agent] = space = batch_space(single, self.num_envs)
            space.seed()
        return self._batched_spaces[kind, agent]

    def _infos(self, results: Sequence[Batch | Transition]) -> dict[Agent, Any]:
        # AgileRL looks for masks only here. Its IPPO fails on any, so none is added in vain.
        for result, masks in zip(results, self._games.masks(), strict=True):
            if masks is not None and ("action_mask" in result.infos or not masks.all()):
                result.infos["action_mask"] = masks.astype(np.int8)
                result.infos["_action_mask"] = np.ones(len(masks), np.bool_)
        return self._games.by_agent([result.infos for result in results])

    def _join(self, actions: Mapping[Agent, Any]) -> list[Any]:
        """Each team's batch of actions."""
        by_team("the actions", actions, self.possible_agents, "agents")
        batches = []
        for team, tree in zip(self._games.handle.form.teams, self._games.action_trees, strict=True):
            for agent in team.agents if tree.nested else ():
                _check_nesting(agent, tree.space, actions[agent])
            arrays = [
                np.stack([self._numbers(a, leaf, actions[a]) for a in team.agents], axis=1)
                for leaf in tree.leaves
            ]
            batches.append(tree.nest(array.reshape(-1, *array.shape[2:]) for array in arrays))
        return batches

    def _numbers(self, agent: Agent, leaf: Leaf, actions: Any) -> NDArray[Any]:
        array, shape = as_numbers(leaf.pick(actions)), (self.num_envs, *leaf.shape)
        if array is None or array.shape not in (shape, (self.num_envs, *(leaf.shape or (1,)))):
            raise VecEnvValueError(
                f"Expected the actions{leaf.label} of agent {agent!r} to be numbers of shape "
                f"{shape}, one action for each copy, got {brief(leaf.pick(actions))}. Batch them "
                f"as action_space({agent!r}).sample() does. {NO_COPY_STEPPED}"
            )
        return array.reshape(shape)


def _check_nesting(agent: Agent, space: Space[Any], actions: Any) -> None:
    """Raise unless the agent's actions have the dicts and tuples of its space."""
    for path, _, keys in walk(space):
        part = actions
        for key in path:
            part = part[key]
        found = range(len(part)) if isinstance(part, tuple | list) else part
        if keys is not None and not (isinstance(found, Mapping | range) and {*found} == {*keys}):
            raise VecEnvValueError(
                f"Expected the actions of agent {agent!r} to have the entries of {space}, got "
                f"{brief(actions)}. Batch them as action_space({agent!r}).sample() does. "
                f"{NO_COPY_STEPPED}"
            )
