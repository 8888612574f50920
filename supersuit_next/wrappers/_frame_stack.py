"""Frame stacking that follows each agent's own life."""

import copy
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import create_zero_array

from supersuit_next._core.arguments import brief, count
from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import Change, Flags, StepResult
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State
from supersuit_next._policies.frozen.layers import stages_of
from supersuit_next._preprocess.stages import Stack, Stacks, Stage
from supersuit_next._resume.state_dict import Saved
from supersuit_next.wrappers._base import AnyVectorEnv
from supersuit_next.wrappers._per_team import PerTeamWrapper, TeamRows


class FrameStackObservation(PerTeamWrapper["_Stacker"]):
    """Gives each row its agent's latest observations, oldest first, along a new first axis.

    A row equals Gymnasium's single-env wrapper of this name around that one agent. Its stack starts
    anew at a reset and at a birth, `infos["final_obs"]` is stacked too, and a padding row is
    padding in every frame. Each part of a Dict or Tuple is stacked. Each must have a fixed size.

    An `"action_mask"` in the observation is stacked too, while `action_masks()` stays current. The
    last stack of an agent that leaves with no last observation is padding.

    Args:
        env: The vector env, or an env of teams.
        stack_size: How many observations a stack holds.
        padding_type: What stands for the time before an agent's first observation: `"reset"` for
            that observation, `"zero"`, or an observation of your own.
    """

    def __init__(self, env: AnyVectorEnv, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env)
        self._make_parts(lambda rows: _Stacker(rows, stack_size, padding_type))
        spaces = (part.single_observation_space for part in self.by_team.values())
        self.single_observation_space = self._handle.form.join_spaces(spaces)


class _Stacker(Saved):
    """Stacks one team's observations."""

    def __init__(self, rows: TeamRows, stack_size: int, padding_type: Any) -> None:
        self._width = len(rows.agents)
        self.stack_size = count("stack_size", stack_size, least=1)
        self._tree = tree = SpaceTree(rows.observation_space)
        for leaf in tree.leaves:
            if not leaf.fixed:
                raise VecEnvTypeError(
                    f"Only observations of a fixed size can be stacked, but "
                    f"observation{leaf.label} is in {leaf.space}. Convert or drop it in the env."
                )
        before = self._read_padding(padding_type)
        by_leaf = [None if before is None else leaf.pick(before) for leaf in tree.leaves]
        self._stage = Stack(tree, self.stack_size, by_leaf)
        self.single_observation_space = batch_space(tree.space, self.stack_size)
        self._stacks = self._stage.blank(rows.num_rows)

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
        before = [np.asarray(each).tolist() for each in self._stage.before]
        return {"stack_size": self.stack_size, "the padding": before}

    def _save_attributes(self) -> State:
        return {"stacks": self._stacks}

    def _load_attributes(self, saved: State) -> None:
        self._stacks = saved["stacks"]

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        # The other copies repeat their last observations, which their stacks already hold.
        kept = ~change.began.repeat(self._width) | change.live
        stacks = [stack.copy() for stack in self._stacks]
        return self._restart(stacks, observations, change, ~kept)

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        stacks = self._stage.shifted(self._stacks, change.rows, observations)
        if any_set(change.repeated):  # a step that was lost adds no frame
            for kept, stack in zip(self._stacks, stacks, strict=True):
                stack[change.repeated, :-1] = kept[change.rows][change.repeated, :-1]
        if "final_obs" in infos:
            finals = infos["final_obs"] = infos["final_obs"].copy()
            for leaf, stack in zip(self._tree.leaves, stacks, strict=True):
                stack[change.vanished, :-1] = leaf.padding
            for place in np.flatnonzero(infos["_final_obs"]):
                finals[place] = self._tree.nest(
                    np.concatenate((stack[place, :-1], [leaf.pick(finals[place])]))
                    for leaf, stack in zip(self._tree.leaves, stacks, strict=True)
                )
        stacked = self._restart(stacks, observations, change, ~change.observed)
        return stacked, rewards, terminated, truncated, infos

    def _restart(self, stacks: Stacks, observations: Any, change: Change, empty: Flags) -> Any:
        """Restart the rows of `stacks` that started, pad the `empty`, and keep a copy."""
        self._stage.restart(stacks, observations, change.started, empty | change.waits)
        any_wait = any_set(change.waits)
        for kept, stack in zip(self._stacks, stacks, strict=True):
            if any_wait:  # such an agent keeps its frames, although its row shows none
                stack = stack.copy()
                stack[change.waits] = kept[change.rows][change.waits]
            kept[change.rows] = stack
        return self._tree.nest(stacks)


@stages_of.register
def _stages(wrapper: FrameStackObservation, team: str) -> list[Stage]:
    stage = wrapper.by_team[team]._stage
    return [stage._replace(before=copy.deepcopy(stage.before))]
