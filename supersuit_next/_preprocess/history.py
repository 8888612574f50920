"""Transforms that remember an agent's earlier observations."""

import functools
from collections import deque
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy import ndarray
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose, count
from supersuit_next._core.copying import snapshot
from supersuit_next._preprocess.transform import (
    AgentSpec,
    Transform,
    blank,
    blank_observation,
    box_between,
)


class StackFrames(Transform):
    """Joins the last `size` observations, oldest first, on the first or last axis.

    Grey images gain that axis. Discrete observations become the digits of one number. Frames from
    before the episode are blank, or repeat its first frame if `repeat_first`.
    """

    has_memory = True

    def __init__(self, agent: AgentSpec, size: int, axis: int, repeat_first: bool) -> None:
        super().__init__(agent)
        self._size = size = count("stack_size", size, least=1)
        self._axis = choose("stack_dim", int(axis) if isinstance(axis, Integral) else axis, (0, -1))
        self._repeat_first: bool = repeat_first
        space = agent.observation_space
        if isinstance(space, Discrete):
            if int(space.n) ** size >= 2**63:
                raise agent.unsuitable(f"A stack of {size} needs n ** {size} < 2 ** 63")
            self.observation_space = Discrete(int(space.n) ** size)
        elif isinstance(space, Box) and 1 <= len(space.shape) <= 3:
            self.observation_space = box_between(self._tile(space.low), self._tile(space.high))
        else:
            needs = "Stacking needs a Discrete observation space, or a Box of 1 to 3 dimensions"
            raise agent.unsuitable(
                f"{needs} (observation_lambda_v0 can make one, and wrappers.FrameStackObservation "
                "stacks others, such as a Dict, on what make_vec gives)"
            )

    def restart(self) -> None:
        self.memory = None  # Later a `_Frames`, or for Discrete the stack as one number.

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        space: Any = self.agent.observation_space
        if self._is_discrete:
            return self._push_digit(int(observation), int(space.start), int(space.n))
        if self.memory is None:
            frame = np.asarray(observation, space.dtype) if self._repeat_first else blank(space)
            self.memory = _Frames(self._tile(frame), self._axis, self._size, frame.ndim == 2)
        return self.memory.push(observation)

    def _push_digit(self, value: int, start: int, base: int) -> np.int64:
        digit, size = value - start, self._size
        if not 0 <= digit < base:  # It would carry over into the older digits.
            raise self.misfit(f"should be in {self.agent.observation_space}, but is {value}")
        if self.memory is None:
            self.memory = sum(digit * base**k for k in range(size)) if self._repeat_first else 0
        self.memory = (self.memory * base + digit) % base**size
        return np.int64(self.memory)

    def _tile(self, frame: NDArray[Any]) -> NDArray[Any]:
        frames = [frame] * self._size
        return (
            np.stack(frames, self._axis) if frame.ndim == 2 else np.concatenate(frames, self._axis)
        )


class _Frames:
    """`size` frames side by side on the first or last axis of one array."""

    def __init__(self, array: NDArray[Any], axis: int, size: int, grey: bool) -> None:
        self._array, self._layout = np.array(array, order="C"), (axis, size, grey)
        depth = array.shape[axis] // size
        # Shifting the flat array is one memmove, and far quicker than shifting channels. It spills
        # each pixel's oldest frame into its neighbour's newest, which `push` then overwrites.
        flat, shift = self._array.ravel(), array.size // size if axis == 0 else depth
        self._older, self._newer = flat[:-shift], flat[shift:]
        newest = self._array[-depth:] if axis == 0 else self._array[..., -depth:]
        self._newest = newest.squeeze(axis) if grey else newest

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs views of its own array, which only the constructor makes.
        return _Frames, (self._array, *self._layout)

    def push(self, frame: NDArray[Any]) -> NDArray[Any]:
        self._older[...] = self._newer
        self._newest[...] = frame
        return self._array.copy()


class _Recent(Transform):
    """Keeps copies of an agent's latest observations in a deque, oldest first."""

    has_memory = True

    def restart(self) -> None:
        self.memory.clear()


class MaxObservation(_Recent):
    """Gives the cell-wise maximum of the last `memory` observations."""

    def __init__(self, agent: AgentSpec, memory: int) -> None:
        super().__init__(agent)
        self.memory = deque(maxlen=count("memory", memory, least=1))
        if not isinstance(agent.observation_space, Box | Discrete | MultiDiscrete | MultiBinary):
            needs = "A maximum needs observations that are arrays or numbers"
            raise agent.unsuitable(needs)

    def observation(self, observation: Any) -> Any:
        self.shaped(observation)
        recent = self.memory
        recent.append(snapshot(observation))
        return functools.reduce(np.maximum, recent) if len(recent) > 1 else snapshot(observation)


class DelayObservation(_Recent):
    """Gives the observation of `delay` steps ago, or a blank one that allows every action."""

    def __init__(self, agent: AgentSpec, delay: int) -> None:
        super().__init__(agent)
        self._delay = count("delay", delay, least=0)
        self.memory = deque()
        self._blank = blank_observation(agent.observation_space)

    @property
    def hides_masks(self) -> bool:
        return isinstance(self.observation_space, Dict | Tuple)

    def observation(self, observation: Any) -> Any:
        recent = self.memory
        # Without a copy, an env that reuses its array would not be delayed at all.
        recent.append(observation.copy() if type(observation) is ndarray else snapshot(observation))
        if type(observation) is not ndarray:
            self.set_masks_aside(observation)
        return recent.popleft() if len(recent) > self._delay else snapshot(self._blank)
