"""Transforms that tell an agent which one it is."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from supersuit_next._preprocess.transform import AgentSpec, Transform

_KEY = "agent_id"


class AgentIndicator(Transform):
    """Adds the agent's label, one-hot, in the way that the observation space allows.

    A vector grows by a cell per label, and an image by a channel per label. A Dict gains the key
    "agent_id", and a Tuple a last item. A Discrete `x` becomes `x * labels + label`.
    """

    def __init__(self, agent: AgentSpec, labels: Mapping[Hashable, int]) -> None:
        super().__init__(agent)
        space = agent.observation_space
        self._label = labels[agent.name]
        self._count = count = max(labels.values()) + 1
        self._one_hot = (np.arange(count) == self._label).astype(np.float32)
        one_hot_space = Box(0, 1, (count,), np.float32)
        if isinstance(space, Box):
            self.observation_space = self._extend_box(space)
        elif isinstance(space, Discrete):
            self.observation_space = Discrete(int(space.n) * count, start=int(space.start) * count)
        elif isinstance(space, Dict):
            if _KEY in space.spaces:
                raise agent.unsuitable(f"An agent's identity needs the key {_KEY!r} free")
            self.observation_space = Dict([*space.items(), (_KEY, one_hot_space)])
        elif isinstance(space, Tuple):
            self.observation_space = Tuple([*space, one_hot_space])
        elif isinstance(space, MultiBinary) and len(space.shape) == 1:
            self.observation_space = MultiBinary(space.shape[0] + count)
            self._lay_out(space.shape, space.dtype, 1, -1)
        elif isinstance(space, MultiDiscrete) and len(space.shape) == 1:
            nvec, start = [*space.nvec, *[2] * count], [*space.start, *[0] * count]
            self.observation_space = MultiDiscrete(nvec, space.nvec.dtype.type, start=start)
            self._lay_out(space.shape, space.dtype, 1, -1)
        else:
            needs = (
                "An agent's identity can be added to a Box, Discrete, Dict, Tuple, or flat "
                "MultiDiscrete or MultiBinary observation space (put any other in a Dict)"
            )
            raise agent.unsuitable(needs)

    def observation(self, observation: Any) -> Any:
        own = self.agent.observation_space
        if not (isinstance(own, Dict) and isinstance(observation, dict)):  # A dict is kept whole.
            self.check(observation)
        if isinstance(own, Box | MultiBinary | MultiDiscrete):
            result = self._template.copy()
            result[self._place] = observation
            return result
        if isinstance(own, Discrete):
            return np.int64(int(observation) * self._count + self._label)
        if isinstance(own, Dict):
            return {**observation, _KEY: self._one_hot.copy()}
        return (*observation, self._one_hot.copy())

    def original(self, observation: Any) -> Any:
        """What `observation` was given, from what it returned. It may be a view of that."""
        own = self.agent.observation_space
        if isinstance(own, Box | MultiBinary | MultiDiscrete):
            return observation[self._place]
        if isinstance(own, Discrete):
            return observation // self._count
        if isinstance(own, Dict):
            return {key: part for key, part in observation.items() if key != _KEY}
        return observation[:-1]

    def _style(self, space: Box) -> tuple[Any, Any, int]:
        """The value that marks the label, the new cells' upper bound, and the axis to grow."""
        top = space.high.max()
        mark = top if 0 < top < np.inf else 1
        return mark, max(mark, space.high.min()), -1

    def _extend_box(self, space: Box) -> Box:
        mark, ceiling, axis = self._style(space)
        self._lay_out(space.shape, space.dtype, mark, axis)
        low, high = np.zeros_like(self._template), np.full_like(self._template, ceiling)
        low[self._place], high[self._place] = space.low, space.high
        return Box(low, high, dtype=low.dtype.type)

    def _lay_out(self, shape: tuple[int, ...], dtype: Any, mark: Any, axis: int) -> None:
        """Prepare an array with the label in it, and the place where the observation goes."""
        # A scalar and a grey image lack the axis that grows.
        lacks_axis = len(shape) in (0, 2)
        grown = [*shape, 1] if lacks_axis else list(shape)
        size = grown[axis]
        grown[axis] += self._count
        self._template = np.zeros(grown, dtype)
        np.moveaxis(self._template, axis, 0)[size + self._label] = mark
        cells = 0 if lacks_axis else slice(size)
        self._place: Any = (cells,) if axis == 0 else (..., cells)


class AgentId(AgentIndicator):
    """Marks with 1, whatever the bounds, except in uint8 images, which stay 0 to 255.

    Such an image is taken to have its channels first if that axis is the shortest.
    """

    def _style(self, space: Box) -> tuple[Any, Any, int]:
        if space.dtype != np.uint8 or len(space.shape) < 2 or space.high.max() != 255:
            return 1, 1, -1
        channels_first = len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])
        return 255, 255, 0 if channels_first else -1
