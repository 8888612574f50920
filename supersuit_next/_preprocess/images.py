"""Transforms of images, which have their channels last."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose, count
from supersuit_next._core.errors import import_extra
from supersuit_next._preprocess.transform import AgentSpec, Transform, box_between

_CHANNELS = {"R": 0, "G": 1, "B": 2, "full": None}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


class ReduceColor(Transform):
    """Keeps one channel of an RGB image, or its luma if `mode` is "full"."""

    def __init__(self, agent: AgentSpec, mode: str) -> None:
        super().__init__(agent)
        self._channel = _CHANNELS[choose("mode", mode, list(_CHANNELS))]
        space = agent.box("Colour reduction")
        if len(space.shape) != 3 or space.shape[2] != 3:
            raise agent.unsuitable("Colour reduction needs the shape (height, width, 3)")
        # Bytes would wipe out an image whose values run from 0 to 1, or do not fit in them.
        fits_bytes = space.low.min() >= 0 and 1 < space.high.max() <= 255
        self._grey_dtype = np.dtype(np.uint8) if fits_bytes else space.low.dtype
        self.observation_space = box_between(*map(self.observation, (space.low, space.high)))

    def observation(self, observation: Any) -> Any:
        image = self.shaped(observation)
        if self._channel is not None:
            return image[:, :, self._channel]
        grey = image.astype(np.float32) @ _LUMA
        if image.dtype == self._grey_dtype:  # A mean of values that fit needs no check.
            return grey.astype(self._grey_dtype)
        return self.convert(grey, self._grey_dtype)


def _resizable(agent: AgentSpec, width: int, height: int) -> tuple[Box, list[tuple[int, int]]]:
    """The agent's space of images, and the old and new size of its rows and of its columns."""
    space = agent.box("Resizing")
    if len(space.shape) not in (2, 3):
        raise agent.unsuitable("Resizing needs the shape (height, width[, channels])")
    size = count("y_size", height, least=1), count("x_size", width, least=1)
    return space, list(zip(space.shape[:2], size, strict=True))


class ResizeNearest(Transform):
    """Resizes by taking the pixel under each new pixel's centre."""

    def __init__(self, agent: AgentSpec, width: int, height: int) -> None:
        super().__init__(agent)
        space, sizes = _resizable(agent, width, height)
        # Single precision decides the ties as SuperSuit does.
        self._rows, self._columns = (
            (_centres(new) * (np.float32(old) / np.float32(new))).astype(np.intp)
            for old, new in sizes
        )
        self.observation_space = box_between(*map(self.observation, (space.low, space.high)))

    def observation(self, observation: Any) -> Any:
        return self.shaped(observation).take(self._rows, axis=0).take(self._columns, axis=1)


class ResizeBilinear(Transform):
    """Resizes by interpolating at `(i + 0.5) * (old - 1) / new`.

    That is SuperSuit's grid, which trained policies expect. It is not the grid of `cv2.resize`,
    hence `cv2.remap`. Before OpenCV 5 that rounds the grid to 1/32 of a pixel, which puts sharp
    edges several grey levels off, so there NumPy interpolates instead.
    """

    def __init__(self, agent: AgentSpec, width: int, height: int) -> None:
        super().__init__(agent)
        space, sizes = _resizable(agent, width, height)
        rows, columns = (_centres(new) * np.float32((old - 1) / new) for old, new in sizes)
        self._x, self._y = np.meshgrid(columns, rows)
        self._dtype = space.low.dtype
        self._remap_is_exact = remap_is_exact()
        self._low = self._bound(space.low, space.low.min())
        self._high = self._bound(space.high, space.high.max())
        self.observation_space = box_between(self._low, self._high)

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        result = self._interpolate(np.asarray(observation))
        if self._dtype.kind == "f":  # Rounding can step just outside the bounds.
            result.clip(self._low, self._high, out=result)
        return result

    def _bound(self, bound: NDArray[Any], extreme: Any) -> NDArray[Any]:
        if (bound == extreme).all() or not np.isfinite(bound).all():
            return np.full(self._x.shape + bound.shape[2:], extreme, self._dtype)
        return self._interpolate(bound)

    def _interpolate(self, image: NDArray[Any]) -> NDArray[Any]:
        if image.ndim == 3 and image.shape[2] not in (1, 3, 4):
            # OpenCV has only a coarser method for these.
            return np.stack([self._interpolate(each) for each in np.moveaxis(image, 2, 0)], 2)
        native = self._remap_is_exact and self._dtype.char in "Bf"
        if self._remap_is_exact:
            cv2 = import_extra("cv2", "image")  # Not kept on self: a module cannot be copied.
            source = np.ascontiguousarray(image, self._dtype if native else np.float32)
            result: NDArray[Any] = cv2.remap(
                source, self._x, self._y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            ).reshape(self._x.shape + image.shape[2:])
        else:
            result = _blend(_blend(image, self._y[:, 0], axis=0), self._x[0], axis=1)
        if native:
            return result
        if self._dtype.kind in "iu":  # float32 rounds the largest integers up, out of their range.
            result = np.minimum(result, np.float32(np.iinfo(self._dtype.name).max * (1 - 2**-24)))
        return (result if self._dtype.kind == "f" else np.rint(result)).astype(self._dtype)


def _blend(image: NDArray[Any], places: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    """The image at fractional `places` along one axis, each a mix of its two neighbours."""
    weights, before = np.modf(places.reshape(-1, *[1] * (image.ndim - axis - 1)))
    first, second = (
        image.take(before.ravel().astype(np.intp) + step, axis, mode="clip").astype(np.float32)
        for step in (0, 1)
    )
    return np.asarray(first + (second - first) * weights, np.float32)


def _centres(size: int) -> NDArray[np.float32]:
    return np.arange(size, dtype=np.float32) + np.float32(0.5)


def remap_is_exact() -> bool:
    """Whether the installed OpenCV interpolates exactly. It does from version 5."""
    return int(import_extra("cv2", "image").__version__.split(".")[0]) >= 5
