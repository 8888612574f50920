"""Transforms that tell an agent which one it is."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from supersuit_next._preprocess.placement import Placement, Placements, corner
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
        elif isinstance(space, MultiDiscrete) and len(space.shape) == 1:
            nvec, start = [*space.nvec, *[2] * count], [*space.start, *[0] * count]
            self.observation_space = MultiDiscrete(nvec, space.nvec.dtype.type, start=start)
        else:
            needs = (
                "An agent's identity can be added to a Box, Discrete, Dict, Tuple, or flat "
                "MultiDiscrete or MultiBinary observation space (put any other in a Dict)"
            )
            raise agent.unsuitable(needs)

    def observation(self, observation: Any) -> Any:
        ((path, placement),) = self.placements.items()
        if not path:
            self.check(observation)
            return placement.apply(observation)
        if path[0] != _KEY:
            self.check(observation)
            return (*observation, placement.template.copy())
        if not isinstance(observation, dict):  # A dict is passed on with whatever it holds.
            self.check(observation)
        return {**observation, _KEY: placement.template.copy()}

    def original(self, observation: Any) -> Any:
        """Undo `observation`. The result may be a view of what this is given."""
        ((path, placement),) = self.placements.items()
        if not path:
            return placement.read(observation)
        if path[0] != _KEY:
            return observation[:-1]
        return {key: part for key, part in observation.items() if key != _KEY}

    @cached_property
    def placements(self) -> Placements:
        """The one array that holds the label: the observation's own, or a new entry beside it."""
        space: Any = self.agent.observation_space
        if isinstance(space, Dict | Tuple):
            one_hot = (np.arange(self._count) == self._label).astype(np.float32)
            return {(_KEY if isinstance(space, Dict) else len(space),): Placement(one_hot, ())}
        if isinstance(space, Discrete):
            return {(): Placement(np.array(self._label, np.int64), (), scale=self._count)}
        mark, _, axis = self._marking(space) if isinstance(space, Box) else (1, 1, -1)
        shape = list(space.shape)
        cells: tuple[Any, ...] = corner(space.shape)
        if len(shape) in (0, 2):  # A scalar and a grey image lack the axis that grows.
            shape, cells = [*shape, 1], (*cells, 0)
        own_size = shape[axis]
        shape[axis] += self._count
        template = np.zeros(shape, space.dtype)
        np.moveaxis(template, axis, 0)[own_size + self._label] = mark
        return {(): Placement(template, cells)}

    def _marking(self, space: Box) -> tuple[Any, Any, int]:
        """The value that marks the label, the new cells' upper bound, and the axis to grow."""
        top = space.high.max()
        mark = top if 0 < top < np.inf else 1
        return mark, max(mark, space.high.min()), -1

    def _extend_box(self, space: Box) -> Box:
        template, cells, _ = self.placements[()]
        _, ceiling, _ = self._marking(space)
        low, high = np.zeros_like(template), np.full_like(template, ceiling)
        low[cells], high[cells] = space.low, space.high
        return Box(low, high, dtype=low.dtype.type)


class AgentId(AgentIndicator):
    """What `agent_id=True` does: marks with 1 whatever the bounds, or with 255 in a uint8 image.

    Such an image is taken to have its channels first if that axis is the shortest.
    """

    def _marking(self, space: Box) -> tuple[Any, Any, int]:
        if space.dtype != np.uint8 or len(space.shape) < 2 or space.high.max() != 255:
            return 1, 1, -1
        channels_first = len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])
        return 255, 255, 0 if channels_first else -1
