"""Frame stacking that follows each agent's own life."""

import copy
from typing import Any, TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, count
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State
from supersuit_next._vector.vector_env import StepResult
from supersuit_next.wrappers._base import AnyVectorEnv, Change, Flags, Index
from supersuit_next.wrappers._teams import TakesTeams

Stacks: TypeAlias = list[NDArray[Any]]  # for each leaf: rows x frames x its shape


class FrameStackObservation(TakesTeams):
    """Gives each row its agent's latest observations, oldest first, along a new first axis.

    A row equals Gymnasium's single-env wrapper of this name around that one agent. Its stack starts
    anew at a reset and at a birth, `infos["final_obs"]` is stacked too, and a padding row is
    padding in every frame. Each part of a Dict or Tuple is stacked. Each must have a fixed size.

    An `"action_mask"` in the observation is stacked too, while `action_masks()` stays current. The
    last stack of an agent that leaves with no last observation is padding.

    Args:
        env: The vector env. For an env of teams, the result is a `TeamsWrapper`.
        stack_size: How many observations a stack holds.
        padding_type: What stands for the time before an agent's first observation: `"reset"` for
            that observation, `"zero"`, or an observation of your own.
    """

    _SAVED = ("_stacks",)

    def __init__(self, env: AnyVectorEnv, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env)
        self.stack_size = count("stack_size", stack_size, least=1)
        self._tree = tree = SpaceTree(env.single_observation_space)
        for leaf in tree.leaves:
            if not leaf.fixed:
                raise VecEnvTypeError(
                    f"Only observations of a fixed size can be stacked, but "
                    f"observation{leaf.label} is in {leaf.space}. Convert or drop it in the env."
                )
        before = self._read_padding(padding_type)
        self._before = [None if before is None else leaf.pick(before) for leaf in tree.leaves]
        self.single_observation_space = batch_space(tree.space, self.stack_size)
        self._stacks = blank_stacks(tree, self.num_envs, self.stack_size)

    def _read_padding(self, padding_type: Any) -> Any:
        space = self._tree.space
        if isinstance(padding_type, str):
            if padding_type in ("reset", "zero"):
                return create_zero_array(space) if padding_type == "zero" else None
        elif padding_type in space:
            return copy.deepcopy(padding_type)
        raise VecEnvValueError(
            f'Expected padding_type to be "reset", "zero" or an observation in {space}, got '
            f"{brief(padding_type)}."
        )

    def _settings(self) -> State:
        before = [np.asarray(each).tolist() for each in self._before]
        return {"stack_size": self.stack_size, "the padding": before}

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        # The other copies repeat their last observations, which their stacks already hold.
        kept = ~self._by_row(change.began) | change.live
        stacks = [stack.copy() for stack in self._stacks]
        return self._restart(stacks, observations, change.rows, change.started, ~kept)

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        stacks = shifted_stacks(self._tree, self._stacks, change.rows, observations)
        if np.count_nonzero(change.repeated):  # a step that was lost adds no frame
            for kept, stack in zip(self._stacks, stacks, strict=True):
                stack[change.repeated, :-1] = kept[change.rows][change.repeated, :-1]
        if self._base.autoreset_mode is AutoresetMode.SAME_STEP and "final_obs" in infos:
            finals = infos["final_obs"] = infos["final_obs"].copy()
            for leaf, stack in zip(self._tree.leaves, stacks, strict=True):
                stack[change.vanished, :-1] = leaf.padding
            for place in np.flatnonzero(infos["_final_obs"]):
                finals[place] = self._tree.nest(
                    np.concatenate((stack[place, :-1], [leaf.pick(finals[place])]))
                    for leaf, stack in zip(self._tree.leaves, stacks, strict=True)
                )
        empty = ~change.observed
        stacked = self._restart(stacks, observations, change.rows, change.started, empty)
        return stacked, rewards, terminated, truncated, infos

    def _restart(
        self, stacks: Stacks, observations: Any, rows: Index, new: Flags, empty: Flags
    ) -> Any:
        """Restart the `new` rows of `stacks`, pad the `empty`, and keep a copy of the outcome."""
        restart_stacks(self._tree, stacks, observations, self._before, new, empty)
        for kept, stack in zip(self._stacks, stacks, strict=True):
            kept[rows] = stack
        return self._tree.nest(stacks)


def blank_stacks(tree: SpaceTree, num_rows: int, size: int) -> Stacks:
    """Stacks that are padding in every frame."""
    return [np.full((num_rows, size, *x.shape), x.padding, x.dtype) for x in tree.leaves]


def shifted_stacks(tree: SpaceTree, stacks: Stacks, rows: Index, observations: Any) -> Stacks:
    """New stacks for some rows, which have lost their oldest frames and gained these."""
    return [
        np.concatenate((stack[rows, 1:], leaf.pick(observations)[:, None]), axis=1)
        for leaf, stack in zip(tree.leaves, stacks, strict=True)
    ]


def restart_stacks(
    tree: SpaceTree, stacks: Stacks, observations: Any, before: list[Any], new: Flags, empty: Flags
) -> None:
    """Begin the `new` rows from their observations and each leaf's `before`. Pad the `empty`."""
    any_new, any_empty = np.count_nonzero(new), np.count_nonzero(empty)
    for leaf, stack, earlier in zip(tree.leaves, stacks, before, strict=True):
        if any_new:
            stack[new] = leaf.pick(observations)[new][:, None]
            if earlier is not None:
                stack[new, :-1] = earlier
        if any_empty:
            stack[empty] = leaf.padding
