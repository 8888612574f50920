"""Padding: one space that holds several agents' spaces, and the transforms into and out of it."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from supersuit_next._core.arrays import cast
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.spaces import (
    MASK_KEYS,
    SpaceTree,
    bounds,
    flat_mask,
    is_maskable,
    mask_columns,
    mask_key,
    mask_paths,
    mask_width,
)
from supersuit_next._preprocess.placement import Keys, Placement, Placements, corner
from supersuit_next._preprocess.transform import AgentSpec, Role, Transform, mask_flags, subject

SpaceByAgent = Mapping[Hashable, Space[Any]]

_ARRAYS = (Box, MultiDiscrete, MultiBinary)


class PadObservation(Transform):
    """Puts observations in the first corner of a larger space, with zeros around them."""

    def __init__(self, agent: AgentSpec, common: Space[Any]) -> None:
        super().__init__(agent)
        self.observation_space = common

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        return self._widen(observation, self.observation_space, ())

    @cached_property
    def placements(self) -> Placements:
        """Where each array that grows goes."""
        return _corners(self.agent.observation_space, self.observation_space)

    def own_mask(self, mask: Any) -> Any:
        return mask if self._mask_path is None else self._cut_back(mask, self._mask_path)

    @cached_property
    def _mask_path(self) -> Keys | None:
        return next(iter(mask_paths(self.agent.observation_space)), None)

    def _cut_back(self, mask: Any, path: Keys) -> Any:
        """Undo `_widen`, for each array of the mask that has the padded shape."""
        if placement := self.placements.get(path):
            is_padded = getattr(mask, "shape", None) == placement.template.shape
            return placement.read(mask) if is_padded else mask
        if not any(each[: len(path)] == path for each in self.placements):
            return mask
        if isinstance(mask, Mapping):
            return {key: self._cut_back(part, (*path, key)) for key, part in mask.items()}
        return tuple(self._cut_back(part, (*path, i)) for i, part in enumerate(mask))

    def _widen(self, value: Any, common: Space[Any], path: Keys) -> Any:
        if placement := self.placements.get(path):
            return placement.apply(value)
        if isinstance(common, _ARRAYS):
            return np.array(value, common.dtype, order="C")
        if isinstance(common, Dict):
            wide = {key: self._widen(value[key], x, (*path, key)) for key, x in common.items()}
            for key in MASK_KEYS:
                if key in value:  # The space need not declare it.
                    wide.setdefault(key, value[key])
            return wide
        if isinstance(common, Tuple):
            return tuple(self._widen(value[i], x, (*path, i)) for i, x in enumerate(common))
        return value


class PadAction(Transform):
    """Offers a larger action space, and drops the part that the agent does not have."""

    def __init__(self, agent: AgentSpec, common: Space[Any]) -> None:
        super().__init__(agent)
        self.action_space = common

    def action(self, action: Any) -> Any:
        return narrow(self.agent, action, self.action_space, self.agent.action_space)

    def mask(self, mask: Any) -> Any:
        return (
            self.layout.widen(mask, self.agent.action_space, self.action_space)
            if self.layout
            else mask
        )

    @cached_property
    def layout(self) -> "MaskLayout | None":
        """None if its actions cannot be masked."""
        own = self.agent.action_space
        return (
            MaskLayout(own, self.action_space, self.observation_space) if is_maskable(own) else None
        )

    @property
    def placements(self) -> Placements:
        """It leaves observations as they are."""
        return {}


class MaskLayout:
    """Where an agent's own choices lie in the flat mask of the common action space.

    Attributes:
        placement: Its template is the mask of an agent that may take any action that it has.
        observation_space: The agent's, with room for the whole of that mask under `observed_key`.
        observed_key: The entry of its observations that is a mask in its own width, if that is
            narrower than the common one. Otherwise None.
    """

    def __init__(self, own: Any, common: Any, observed: Any) -> None:
        allowed, parts = np.empty(mask_width(common), np.bool_), []
        common_columns = mask_columns(common)
        for path in mask_columns(own):
            own_part, common_part = (reduce(getitem, path, space) for space in (own, common))
            sizes = _choices(common_part).ravel()
            own_sizes = pad(_choices(own_part), common_part.shape or ()).ravel()
            # For each cell: its choice within its dimension, and how many the agent has there.
            choice = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            limit = np.repeat(own_sizes, sizes)
            allowed[common_columns[path]] = choice < np.maximum(limit, 1)
            parts.append(common_columns[path].start + np.flatnonzero(choice < limit))
        cells = np.concatenate(parts)
        in_corner = np.array_equal(cells, np.arange(cells.size))  # A slice is quicker.
        self.placement = Placement(allowed, corner(cells.shape) if in_corner else (cells,))
        self.own_width = cells.size

        # The observed mask of a Tuple or Dict action is padded like any other array.
        key, wide = None if isinstance(own, Dict | Tuple) else mask_key(observed), allowed.shape
        old = key and observed[key]
        self.observation_space, self.observed_key = observed, None
        if isinstance(old, Box | MultiBinary) and old.shape == cells.shape != wide:
            new = Box(0, 1, wide, old.dtype.type) if isinstance(old, Box) else MultiBinary(wide[0])
            self.observation_space = Dict(list({**observed.spaces, key: new}.items()))
            self.observed_key = key

    def widen(self, mask: Any, own: Space[Any], common: Space[Any]) -> NDArray[np.bool_]:
        """A new flat mask of `common`, from one of either space. Padded choices are False.

        In a dimension that the agent lacks altogether the first choice stays True, because a
        policy must choose something there.
        """
        allowed, cells, _ = self.placement
        legal: NDArray[np.bool_] = allowed.copy()
        try:
            legal[cells] = flat_mask(mask, own)
        except ValueError:  # The env may pad its masks itself.
            legal[cells] = flat_mask(mask, common)[cells]
        return legal


class PadAgent(PadObservation):
    """What `pad=True` does: pads both of an agent's spaces, and moves its mask to match.

    Attributes:
        layout: None if its actions cannot be masked.
    """

    def __init__(
        self,
        agent: AgentSpec,
        observation_space: Space[Any],
        action_space: Space[Any],
        layout: MaskLayout | None,
    ) -> None:
        super().__init__(agent, observation_space)
        self.action_space, self.layout = action_space, layout

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        if (layout := self.layout) and (key := layout.observed_key):
            mask = mask_flags(self.agent, observation[key], layout.own_width)
            observation = {**observation, key: mask}
        return self._widen(observation, self.observation_space, ())

    def action(self, action: Any) -> Any:
        return narrow(self.agent, action, self.action_space, self.agent.action_space)

    def mask(self, mask: Any) -> Any:
        return (
            self.layout.widen(mask, self.agent.action_space, self.action_space)
            if self.layout
            else mask
        )

    def legal_actions(self, own_mask: Any) -> NDArray[np.bool_]:
        """`mask`, but None stands for a mask that allows every action that the agent has."""
        layout: Any = self.layout
        legal: NDArray[np.bool_] = (
            layout.placement.template.copy() if own_mask is None else self.mask(own_mask)
        )
        return legal

    @cached_property
    def placements(self) -> Placements:
        """As in `PadObservation`, except that each cell of a mask moves with its choice."""
        found = _corners(self.agent.observation_space, self.observation_space)
        if self.layout and (key := self.layout.observed_key):
            (allowed, cells, _), zeros = self.layout.placement, found[key,].template
            found[key,] = Placement(pad(allowed.astype(zeros.dtype), zeros.shape), cells)
        return found


def common_space(spaces: SpaceByAgent, role: Role) -> Space[Any]:
    """The space that every agent's space is padded to.

    Discrete observations keep their values. Discrete actions keep their place in the order, so
    that masks line up even if the spaces start at different numbers.
    """
    each: list[Any] = list(spaces.values())
    first = each[0]
    if all(space == first for space in each):
        return first  # type: ignore[no-any-return]
    for kind in (Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple):
        if all(isinstance(space, kind) for space in each):
            break
    else:
        need = "all be Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, and not a mix"
        raise _cannot_pad(spaces, role, need)

    if kind is Dict:
        if any(set(space.keys()) != set(first.keys()) for space in each):
            raise _cannot_pad(spaces, role, "have the same keys")
        return Dict([(key, common_space(_parts(spaces, key), role)) for key in first])
    if kind is Tuple:
        if any(len(space) != len(first) for space in each):
            raise _cannot_pad(spaces, role, "have the same length")
        return Tuple(common_space(_parts(spaces, index), role) for index in range(len(first)))

    if any(len(space.shape) != len(first.shape) for space in each):
        raise _cannot_pad(spaces, role, "have the same number of dimensions")
    shape = tuple(max(sizes) for sizes in zip(*(space.shape for space in each), strict=True))
    dtype = np.result_type(*(space.dtype for space in each))
    if kind is MultiBinary:
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind is Box:
        if role == "action" and len({space.dtype.kind == "f" for space in each}) > 1:
            raise _cannot_pad(spaces, role, "be all floats or all integers")
        return _common_box(each, shape, dtype)
    start, count = _common_range(each, shape, role)
    if kind is Discrete:
        return Discrete(int(count), start=int(start), dtype=dtype)
    return MultiDiscrete(count, start=start, dtype=dtype)


def narrow(agent: AgentSpec, action: Any, common: Any, own: Space[Any]) -> Any:
    """An action from `common` as one of `own`. A padded choice becomes the first real one.

    A value that `own` cannot hold is kept whole, for the env to clip or refuse.
    """
    if isinstance(own, Discrete):  # `narrow_arrays` does the same, but is slow for one number.
        index = action - int(common.start)
        if not 0 <= index < common.n or index % 1:
            return np.int64(own.start) + index
        if index >= own.n:
            return own.start
        if own.start == common.start and own.dtype == common.dtype:
            return action
        return own.dtype.type(own.start + int(index))  # NumPy 1 widens the sum
    if isinstance(own, _ARRAYS):
        array = np.asarray(action)
        if array.shape not in (common.shape, own.shape):
            raise VecEnvValueError(
                f"{subject(agent.name)}: the action should have the padded shape {common.shape}, "
                f"but has {array.shape}. Take it from the wrapper's action_space."
            )
        return narrow_arrays(array, common, own)
    if isinstance(own, Dict):
        return {key: narrow(agent, action[key], common[key], part) for key, part in own.items()}
    if isinstance(own, Tuple):
        return tuple(narrow(agent, *parts) for parts in zip(action, common, own, strict=True))
    return action


def narrow_arrays(actions: NDArray[Any], common: Any, own: Any) -> NDArray[Any]:
    """`narrow` for a space that is one array, and any batch of its actions. The result is new."""
    if isinstance(own, Discrete):  # These come from a vector env, which has checked their range.
        index = actions - common.start
        return np.asarray(own.start + index * (index < own.n), own.dtype)
    cells: Any = corner(own.shape)
    array = actions[..., *cells].copy()
    if isinstance(own, MultiDiscrete):
        indices = array - common.start[cells]
        padded = (own.nvec <= indices) & (indices < common.nvec[cells])
        array = own.start + np.where(padded, 0, indices)
    return if_it_fits(array, own.dtype)


def if_it_fits(action: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The action in `dtype`, or as it is if that would change it."""
    converted, changed = cast(action, dtype)
    return action if changed is not None and changed.any() else converted


def pad(array: NDArray[Any], shape: tuple[int, ...], fill: Any = 0) -> NDArray[Any]:
    """A new array of `shape` with `array` in its first corner."""
    if array.shape == shape:
        return array.copy()
    padded = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    padded[corner(array.shape)] = array
    return padded


def _corners(own: Space[Any], common: Space[Any]) -> dict[Keys, Placement]:
    """For each array of `own` that is smaller than in `common`: its corner of an array of zeros."""
    shapes = {leaf.path: leaf.shape for leaf in SpaceTree(own).leaves}
    return {
        leaf.path: Placement(np.zeros(leaf.shape, leaf.dtype), corner(shapes[leaf.path]))
        for leaf in SpaceTree(common).leaves
        if leaf.shape != shapes[leaf.path]
    }


def _choices(space: Space[Any]) -> NDArray[np.int64]:
    """How many choices each dimension of a maskable space has."""
    low, high = bounds(space)
    return np.full(space.shape or (), high - low + 1, np.int64)


def _parts(spaces: Mapping[Hashable, Any], key: str | int) -> SpaceByAgent:
    return {agent: space[key] for agent, space in spaces.items()}


def _common_box(boxes: Sequence[Box], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Box:
    # Padded cells take in zero, and never have zero width, which normalising would divide by.
    lows = [pad(box.low, shape, box.low.min(initial=0)) for box in boxes]
    highs = [pad(box.high, shape, max(1e-5, box.high.max(initial=0))) for box in boxes]
    return Box(np.min(lows, axis=0), np.max(highs, axis=0), shape, dtype.type)


def _common_range(
    spaces: Sequence[Discrete | MultiDiscrete], shape: tuple[int, ...], role: Role
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first value and the number of values in each cell. A padded cell holds only zero."""
    sizes = [space.n if isinstance(space, Discrete) else space.nvec for space in spaces]
    counts = np.array([pad(np.asarray(size, np.int64), shape, 1) for size in sizes])
    starts = np.array([pad(np.asarray(space.start, np.int64), shape) for space in spaces])
    start = starts.min(axis=0)
    if role == "action":
        return start, counts.max(axis=0)
    return start, (starts + counts).max(axis=0) - start


def _cannot_pad(spaces: SpaceByAgent, role: Role, need: str) -> VecEnvValueError:
    examples: dict[str, Hashable] = {}
    for agent, space in spaces.items():
        examples.setdefault(str(space), agent)
    found = "; ".join(f"{agent!r} has {space}" for space, agent in examples.items())
    return VecEnvValueError(
        f"To be padded, {role} spaces must {need}, but {found}. Convert them first, or in a "
        "parallel env put these agents in separate teams with make_teams."
    )
