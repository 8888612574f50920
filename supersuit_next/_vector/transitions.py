"""Stepping for trainers that store every step, so that no step may be spent on a reset."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import first_row
from supersuit_next._core.batch import Batch, Change, Flags
from supersuit_next._core.errors import (
    NO_COPY_STEPPED,
    VecEnvError,
    VecEnvTypeError,
    VecEnvValueError,
)
from supersuit_next._core.infos import ROW_KEYS, InfoBatch, batch_infos, unbatch_infos
from supersuit_next._core.layout import Agent
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.spaces import SpaceTree, is_maskable
from supersuit_next._core.stacks import nearest, vector_layers
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import (
    ForeignStepper,
    Seed,
    handle_of,
    reset_through,
    stepper_of,
)
from supersuit_next._vector.teams import TeamsVecEnv
from supersuit_next._vector.vector_env import MultiAgentVecEnv


class Transition(NamedTuple):
    """One team's step, as SAME_STEP gives it. Arrays may be views, until the next call."""

    observations: Any  # to act on next
    rewards: NDArray[np.float32]
    terminated: Flags
    truncated: Flags
    infos: InfoBatch  # without "final_obs"
    next_observations: Any  # `observations`, but with the last one of each agent that finished
    change: Change
    absent: Flags  # its agent was in the game neither before nor after the env's step


class Transitions:
    """Steps a vector env, a view or an env of teams, and replaces an ended game in the same step.

    In NEXT_STEP mode it resets such a copy itself, to the game that an autoreset would begin. In
    DISABLED mode it leaves the copy as padding.

    Args:
        envs: What to step, bare or under wrappers.
        user: The name of the adapter, for errors.

    Attributes:
        observation_trees: For each team: one row's observation space, all of fixed size.
        action_trees: Likewise.
        places: For each agent: its team, and which of that team's rows are its own.
        ended: For each copy: whether its game ended in the last step.
    """

    def __init__(self, envs: Any, user: str) -> None:
        *_, base = layers = list(vector_layers(envs))
        if not isinstance(base, MultiAgentVecEnv | TeamsVecEnv):
            raise VecEnvTypeError(
                f"{user} takes what make_vec or make_teams gives, or a view of a team or seat, but "
                f"got {brief(envs)}. Make one of those first."
            )
        self.envs, self.handle, self._stepper = envs, handle_of(base), stepper_of(envs)
        self._user = user
        self._resets = base.autoreset_mode is AutoresetMode.NEXT_STEP
        for layer in layers if self._resets else ():
            if isinstance(stepper_of(layer), ForeignStepper):
                raise VecEnvValueError(
                    f"{user} resets single copies of a NextStep env, which {type(layer).__name__} "
                    'may not follow. Make the vector env with autoreset_mode="SameStep".'
                )
        form = self.handle.form
        self.observation_trees = [*map(SpaceTree, form.split_space(envs.single_observation_space))]
        self.action_trees = [*map(SpaceTree, form.split_space(envs.single_action_space))]
        places = {
            agent: (index, slice(place, None, len(team.agents)))
            for index, team in enumerate(form.teams)
            for place, agent in enumerate(team.agents)
        }
        order = base.possible_agents if form.names else places
        self.places = {agent: places[agent] for agent in order}
        self.ended = np.zeros(self.handle.num_copies, np.bool_)
        self._uses_masks = False
        self._masks_before_reset: list[Flags | None] | Exception = []
        for kind, trees in ("observation", self.observation_trees), ("action", self.action_trees):
            for team, tree in zip(form.teams, trees, strict=True):
                for leaf in (leaf for leaf in tree.leaves if not leaf.fixed):
                    raise VecEnvTypeError(
                        f"{user} holds arrays, but the {kind}{leaf.label} of {team.agents[0]!r} is "
                        f"{leaf.space}, whose values vary in size. Encode it as an array, in a "
                        "wrapper of the env."
                    )

    def reset(self, seed: Seed, options: ResetOptions, chosen: Flags | None = None) -> list[Batch]:
        """Begin new games in every copy, or in those that `chosen` flags."""
        self._stepper = stepper_of(self.envs)
        masks = None if chosen is None else self.rows_of(chosen)
        batches = reset_through(self.envs, self._stepper, seed, options, masks)
        self.ended, self._masks_before_reset = np.zeros_like(self.ended), []
        return batches

    def step(self, actions: Sequence[Any]) -> list[Transition]:
        """Step every copy, given each team's actions."""
        refuse_waiting(self.handle, self._user)
        self._stepper.send(actions)
        batches = self._stepper.recv()
        steps = [*map(_transition, batches, self.observation_trees)]
        self.ended, self._masks_before_reset = steps[0].change.ended, []
        if not self._resets:
            return steps
        firsts = self._replace_games() if self.ended.any() else batches
        return [*map(self._as_same_step, steps, batches, firsts, self.observation_trees)]

    def masks(self, **final: bool) -> list[Flags | None]:
        """Each team's legal actions, or None for a team that has no discrete ones."""
        self._uses_masks = True
        ask, names = nearest(self.envs, "action_masks"), self.handle.form.names
        maskable = [is_maskable(tree.space) for tree in self.action_trees]
        if names is None:
            return [ask(**final) if maskable[0] else None]
        found = ask(teams=[*compress(names, maskable)], **final)
        return [found.get(name) for name in names]

    def next_masks(self) -> list[Flags | None]:
        """Those that go with `next_observations`. `masks` must have been called before the step."""
        if isinstance(self._masks_before_reset, Exception):
            raise self._masks_before_reset
        return self._masks_before_reset or self.masks(final=True)

    def next_state(self) -> Any:
        """Each copy's state after the last step, which is a game's last if it has just ended."""
        tree = SpaceTree(nearest(self.envs, "state_space"))
        state, final = (nearest(self.envs, name)() for name in ("state", "final_state"))
        for leaf in tree.leaves:
            leaf.pick(state)[self.ended] = leaf.pick(final)[self.ended]
        return state

    def by_agent(self, batches: Sequence[Any]) -> dict[Agent, Any]:
        """Each agent's own copy of its rows, given a batch or None for each team."""
        return {
            agent: _select(batches[team], rows)
            for agent, (team, rows) in self.places.items()
            if batches[team] is not None
        }

    def rows_of(self, copies: Flags) -> list[Flags]:
        """Each team's flag per row, given a flag per copy."""
        return [copies.repeat(len(team.agents)) for team in self.handle.form.teams]

    def _replace_games(self) -> list[Batch]:
        if self._uses_masks:
            try:
                self._masks_before_reset = self.masks(final=True)
            except (VecEnvError, TypeError) as error:  # a user's wrapper may take no `final`
                self._masks_before_reset = error
        options = [
            self.handle.autoreset_options(copy) if ended else None
            for copy, ended in enumerate(self.ended.tolist())
        ]
        return self._stepper.reset(None, options, self.rows_of(self.ended))

    def _as_same_step(
        self, step: Transition, last: Batch, first: Batch, tree: SpaceTree
    ) -> Transition:
        """Join a NEXT_STEP batch to `first`, which is the reset after it, or else itself."""
        finished, began = step.change.finished, self.ended.repeat(last.facts.width)
        if not (finished.any() or began.any()):
            return step
        infos = unbatch_infos(step.infos, len(began))
        ours = (*ROW_KEYS, "alive") if self.handle.settings.finish == "together" else ROW_KEYS
        envs_keys = [key for key in last.facts.info_keys if key not in ours]
        for info in (infos[row] for row in np.flatnonzero(finished)):
            info["final_info"] = {key: info.pop(key) for key in envs_keys if key in info}
            if "episode_seed" in info:
                info["final_info"]["episode_seed"] = info["episode_seed"]
        if began.any():
            first_infos = unbatch_infos(first.infos, len(began))
            for row in np.flatnonzero(began):
                infos[row] |= first_infos[row]
        arrays = _copied(tree, first.observations)
        for leaf, array in zip(tree.leaves, arrays, strict=True):
            array[finished & ~first.infos["agent_mask"]] = leaf.padding
        return step._replace(observations=tree.nest(arrays), infos=batch_infos(infos))


def refuse_waiting(handle: EnvHandle, user: str) -> None:
    """Raise if an agent is to sit out the next step, since its transition would span several."""
    for team, facts in zip(handle.form.teams, handle.last_facts(), strict=False):
        if (row := first_row(facts.arrays.in_game > facts.arrays.acts_next)) is not None:
            raise VecEnvValueError(
                f"{user} takes each step for a whole transition, but {team.who(row)} waits, so its "
                "next observation would be padding and its later rewards would be lost. Have the "
                "env observe every agent on every step, or train with Stable-Baselines3, which "
                f"follows an agent through its waits. {NO_COPY_STEPPED}"
            )


def _select(batch: Any, rows: slice) -> Any:
    """A copy of some rows of an array, or of dicts and tuples of arrays, such as the infos."""
    if isinstance(batch, dict):
        return type(batch)({key: _select(part, rows) for key, part in batch.items()})
    if isinstance(batch, tuple):
        return tuple(_select(part, rows) for part in batch)
    return batch[rows].copy()


def _transition(batch: Batch, tree: SpaceTree) -> Transition:
    change, facts = batch.step_change(), batch.facts
    began = change.began.repeat(facts.width)
    absent = ~facts.played & (began | ~facts.arrays.in_game)
    observations, rewards, terminated, truncated, infos = batch[:5]
    if not (facts.ended or change.finished.any()):
        return Transition(*batch[:5], observations, change, absent)
    # Copies, because a reset may follow, which writes over any views.
    arrays = _copied(tree, observations)
    for leaf, array in zip(tree.leaves, arrays, strict=True):
        array[began] = leaf.padding
        if facts.same_step:
            for row in np.flatnonzero(change.finished):
                array[row] = leaf.pick(infos["final_obs"][row])
    infos = InfoBatch({k: v for k, v in infos.items() if k not in ("final_obs", "_final_obs")})
    results = observations, rewards.copy(), terminated.copy(), truncated.copy(), infos
    return Transition(*results, tree.nest(arrays), change, absent)


def _copied(tree: SpaceTree, batch: Any) -> list[NDArray[Any]]:
    return [np.array(leaf.pick(batch)) for leaf in tree.leaves]
