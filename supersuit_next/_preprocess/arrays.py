"""Transforms of an observation's type, shape and range."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike, NDArray

from supersuit_next._core.arguments import number
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._preprocess.transform import AgentSpec, Transform, box_between


class Cast(Transform):
    """Converts observations to another dtype."""

    def __init__(self, agent: AgentSpec, dtype: DTypeLike) -> None:
        super().__init__(agent)
        space = agent.box("Changing the dtype")
        try:
            self._dtype = np.dtype(dtype)
        except TypeError as error:
            raise VecEnvTypeError(f"dtype must be a NumPy dtype, but got {dtype!r}.") from error
        if self._dtype.kind not in "biuf":
            raise VecEnvTypeError(f"dtype must be a real number type or bool, but got {dtype!r}.")
        low, high = self._bound(space.low), self._bound(space.high)
        if self._dtype.kind == "b":
            low, high = (space.low > 0) | (space.high < 0), low | high
        self.observation_space = box_between(low, high)

    def observation(self, observation: Any) -> Any:
        return self.convert(np.asarray(self.shaped(observation)), self._dtype)

    def _bound(self, bound: NDArray[Any]) -> NDArray[Any]:
        if self._dtype.kind not in "iu":
            return bound.astype(self._dtype)
        limits = np.iinfo(self._dtype.name)
        finite = np.where(np.isinf(bound), 0, bound)
        if int(finite.min()) < limits.min or int(finite.max()) > limits.max:
            needs = f"Converting to {self._dtype} needs bounds from {limits.min} to {limits.max}"
            raise self.agent.unsuitable(needs)
        result = finite.astype(self._dtype)
        result[np.isneginf(bound)], result[np.isposinf(bound)] = limits.min, limits.max
        return result


class Reshape(Transform):
    """Reshapes observations. One size may be -1. The result is a view, or a copy if `flat`."""

    def __init__(self, agent: AgentSpec, shape: tuple[int, ...], flat: bool) -> None:
        super().__init__(agent)
        space = agent.box("Reshaping")
        try:
            low, high = space.low.reshape(shape), space.high.reshape(shape)
        except (TypeError, ValueError) as error:
            needs = f"Reshaping to {shape!r} needs integers whose product is the observation's size"
            raise agent.unsuitable(needs) from error
        self._shape, self._size, self._flat = low.shape, low.size, flat
        self.observation_space = box_between(low, high)

    def observation(self, observation: Any) -> Any:
        if getattr(observation, "size", None) != self._size:
            observation = self.shaped(observation)
        return observation.flatten() if self._flat else observation.reshape(self._shape)


class Normalize(Transform):
    """Maps each cell's bounds linearly to `low` and `high`. A constant cell becomes `low`."""

    def __init__(self, agent: AgentSpec, low: float, high: float) -> None:
        super().__init__(agent)
        space = agent.box("Normalising")
        if space.low.dtype.kind != "f":
            raise agent.unsuitable("Normalising needs floats (apply dtype_v0 first)")
        with np.errstate(over="ignore"):  # Some envs write the largest float for "unbounded".
            width = space.high - space.low
        if not np.isfinite(width).all():
            raise agent.unsuitable("Normalising needs bounds a finite distance apart")
        least = number("env_min", low)
        number("env_max", high, f"finite and above env_min ({low})", lambda x: least < x < np.inf)
        self._dtype = dtype = space.low.dtype
        self._old_low = space.low
        self._old_width = np.where(width > 0, width, 1)
        self._low, self._width = float(low), float(high) - float(low)
        self.observation_space = Box(dtype.type(low), dtype.type(high), space.shape, dtype.type)

    def observation(self, observation: Any) -> Any:
        result = np.subtract(self.shaped(observation), self._old_low, dtype=self._dtype)
        result /= self._old_width
        if self._width != 1:
            result *= self._width
        if self._low:
            result += self._low
        return result
