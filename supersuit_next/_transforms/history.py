"""Transforms that remember an agent's earlier observations."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray

from supersuit_next._errors import VecEnvValueError
from supersuit_next._transforms.arrays import box_between
from supersuit_next._transforms.blank import blank
from supersuit_next._transforms.checks import unsuitable, whole_number
from supersuit_next._transforms.copying import snapshot
from supersuit_next._transforms.transform import AgentSpec, Transform


class StackFrames(Transform):
    """Joins the last `size` observations, oldest first, on the first or last axis.

    Grey images gain that axis. Discrete observations become the digits of one number. Frames from
    before the episode are blank, or repeat its first frame if `repeat_first`.
    """

    has_memory = True

    def __init__(self, agent: AgentSpec, size: int, axis: int, repeat_first: bool) -> None:
        super().__init__(agent)
        self._size = size = whole_number("stack_size", size, minimum=1)
        if axis not in (0, -1):
            raise VecEnvValueError(f"stack_dim must be 0 or -1, but got {axis!r}.")
        self._axis = axis
        self._repeat_first = repeat_first
        self._digits: tuple[int, int] | None = None
        self._stack: Any = None
        space = agent.observation_space
        if isinstance(space, Discrete):
            self._digits = int(space.n), int(space.start)
            if int(space.n) ** size >= 2**63:
                raise unsuitable(agent, space, f"A stack of {size} needs n ** {size} < 2 ** 63")
            self.observation_space = Discrete(int(space.n) ** size)
        elif isinstance(space, Box) and 1 <= len(space.shape) <= 3:
            self._dtype = space.dtype
            self.observation_space = box_between(self._tile(space.low), self._tile(space.high))
            self._blank = blank(space)
            cells = -1 if len(space.shape) == 2 else slice(-space.shape[axis], None)
            self._newest: Any = (cells,) if axis == 0 else (..., cells)
            # How far a frame moves in the flat stack when it ages by one step.
            grey = len(space.shape) == 2
            self._shift = space.low.size if axis == 0 else 1 if grey else space.shape[-1]
        else:
            needs = "Stacking needs a Discrete observation space, or a Box of 1 to 3 dimensions"
            raise unsuitable(agent, space, needs)

    def restart(self) -> None:
        """Empty the stack."""
        self._stack = None

    def observation(self, observation: Any) -> Any:
        """Push a frame."""
        if self._digits:
            return self._push_digit(observation, *self._digits)
        old = self._stack
        if old is None:
            old = self._tile(observation if self._repeat_first else self._blank)
        # Moving the flat array is one memcpy, where moving channels is a strided copy. What it
        # carries over from the next pixel lands in the newest frame's cells, which are rewritten.
        self._stack = new = np.empty(old.shape, self._dtype)
        new.ravel()[: -self._shift] = old.ravel()[self._shift :]
        new[self._newest] = observation
        return new.copy()

    def _tile(self, frame: NDArray[Any]) -> NDArray[Any]:
        join = np.stack if np.ndim(frame) == 2 else np.concatenate
        return join([frame] * self._size, axis=self._axis)

    def _push_digit(self, observation: Any, base: int, start: int) -> np.int64:
        pushes = self._size if self._stack is None and self._repeat_first else 1
        stack = self._stack or 0
        for _ in range(pushes):
            stack = (stack * base + int(observation) - start) % base**self._size
        self._stack = stack
        return np.int64(stack)


class _Recent(Transform):
    """Keeps copies of an agent's latest observations, oldest first."""

    has_memory = True
    _recent: tuple[Any, ...] = ()

    def restart(self) -> None:
        self._recent = ()


class MaxObservation(_Recent):
    """Gives the cell-wise maximum of the last `memory` observations."""

    def __init__(self, agent: AgentSpec, memory: int) -> None:
        super().__init__(agent)
        self._memory = whole_number("memory", memory, minimum=1)
        if not isinstance(agent.observation_space, Box | Discrete | MultiDiscrete | MultiBinary):
            needs = "A maximum needs observations that are arrays or numbers"
            raise unsuitable(agent, agent.observation_space, needs)

    def observation(self, observation: Any) -> Any:
        """Take in a frame."""
        self._recent = recent = (*self._recent, snapshot(observation))[-self._memory :]
        return functools.reduce(np.maximum, recent) if len(recent) > 1 else snapshot(observation)


class DelayObservation(_Recent):
    """Gives the observation of `delay` steps ago, or a blank one that allows every action."""

    def __init__(self, agent: AgentSpec, delay: int) -> None:
        super().__init__(agent)
        self._delay = whole_number("delay", delay, minimum=0)
        self._blank = blank(agent.observation_space)
        if isinstance(agent.observation_space, Dict) and "action_mask" in self._blank:
            mask = self._blank["action_mask"]
            is_tuple = isinstance(mask, tuple)
            ones = tuple(map(np.ones_like, mask)) if is_tuple else np.ones_like(mask)
            self._blank["action_mask"] = ones

    def observation(self, observation: Any) -> Any:
        """Take in a frame."""
        self._recent = recent = (*self._recent, snapshot(observation))
        if len(recent) <= self._delay:
            return snapshot(self._blank)
        self._recent = recent[1:]
        return recent[0]
