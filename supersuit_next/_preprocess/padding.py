"""Padding: blank values, and spaces that hold several agents' spaces, with the way in and out."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers, cast
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.spaces import MASK_KEYS, SpaceTree
from supersuit_next._preprocess.transform import AgentSpec, Role, Transform, subject

SpaceByAgent = Mapping[Hashable, Space[Any]]


class PadObservation(Transform):
    """Puts observations in the first corner of a larger space, with zeros around them."""

    def __init__(self, agent: AgentSpec, common: Space[Any]) -> None:
        super().__init__(agent)
        self.observation_space = common

    def observation(self, observation: Any) -> Any:
        self.check(observation)
        return widen(observation, self.observation_space)


class PadAction(Transform):
    """Offers a larger action space, and drops the part that the agent does not have."""

    def __init__(self, agent: AgentSpec, common: Space[Any]) -> None:
        super().__init__(agent)
        self.action_space = common

    def action(self, action: Any) -> Any:
        return narrow(self.agent, action, self.action_space, self.agent.action_space)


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


def widen(observation: Any, common: Space[Any]) -> Any:
    """An agent's observation as a member of `common`."""
    if isinstance(common, Box | MultiDiscrete | MultiBinary):
        return pad(np.asarray(observation, common.dtype), common.shape)
    if isinstance(common, Dict):
        padded = {key: widen(observation[key], part) for key, part in common.items()}
        for key in MASK_KEYS:
            if key in observation:  # The space need not declare it.
                padded.setdefault(key, observation[key])
        return padded
    if isinstance(common, Tuple):
        return tuple(widen(*pair) for pair in zip(observation, common, strict=True))
    return observation


def narrow(agent: AgentSpec, action: Any, common: Any, own: Space[Any]) -> Any:
    """An action from `common` as one of `own`. A padded choice becomes the first real one.

    A value that `own` cannot hold is kept whole, for the env to clip or refuse.
    """
    if isinstance(own, Discrete):
        index = action - int(common.start)
        if not 0 <= index < common.n or index % 1:
            return np.int64(own.start) + index
        if index >= own.n:
            return own.start
        if own.start == common.start and own.dtype == common.dtype:
            return action
        return own.dtype.type(own.start + int(index))  # NumPy 1 widens the sum
    if isinstance(own, Box | MultiBinary | MultiDiscrete):
        array, corner = np.asarray(action), _corner(own.shape)
        if array.shape not in (common.shape, own.shape):
            raise VecEnvValueError(
                f"{subject(agent.name)}: the action should have the padded shape {common.shape}, "
                f"but has {array.shape}. Take it from the wrapper's action_space."
            )
        array = np.array(array[corner])
        if isinstance(own, MultiDiscrete):
            indices = array - common.start[corner]
            padded = (own.nvec <= indices) & (indices < common.nvec[corner])
            array = own.start + np.where(padded, 0, indices)
        return if_it_fits(array, np.dtype(own.dtype))
    if isinstance(own, Dict):
        return {key: narrow(agent, action[key], common[key], part) for key, part in own.items()}
    if isinstance(own, Tuple):
        return tuple(narrow(agent, *parts) for parts in zip(action, common, own, strict=True))
    return action


def if_it_fits(action: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The action in `dtype`, or as it is if that would change it."""
    converted, changed = cast(action, dtype)
    return action if changed is not None and changed.any() else converted


def blank(space: Space[Any]) -> Any:
    """New padding for a space whose values have a fixed size."""
    tree = SpaceTree(space)
    if not all(leaf.fixed for leaf in tree.leaves):
        raise VecEnvValueError(
            "This wrapper fills in zeros, so it needs Box, Discrete, MultiDiscrete or MultiBinary "
            f"spaces, or a Dict or Tuple of them, but got {space}."
        )
    return tree.padding()


def blank_observation(space: Space[Any]) -> Any:
    """`blank`, but with an action mask that allows everything, since a policy must still choose."""
    observation = blank(space)
    if key := mask_key(space):
        mask = observation[key]
        is_tuple = isinstance(mask, tuple)
        observation[key] = tuple(map(np.ones_like, mask)) if is_tuple else np.ones_like(mask)
    return observation


def mask_key(space: Space[Any]) -> str | None:
    """The entry for the action mask, if the observation space has one."""
    return next((key for key in MASK_KEYS if isinstance(space, Dict) and key in space.spaces), None)


def mask_flags(agent: AgentSpec, mask: Any, *widths: int) -> NDArray[np.bool_]:
    """A flat mask of one of these widths. One of logits, cast to bool, would be inverted."""
    array = as_numbers(mask)
    if array is None or array.size not in widths or (array != array.astype(bool)).any():
        raise VecEnvValueError(
            f"{subject(agent.name)}: the action mask must have {widths[0]} entries, a 0 or 1 for "
            f"each choice, but is {brief(mask)}."
        )
    return array.astype(bool).ravel()


def pad(array: NDArray[Any], shape: tuple[int, ...], fill: Any = 0) -> NDArray[Any]:
    """A new array of `shape` with `array` in its first corner."""
    if array.shape == shape:
        return array.copy()
    padded = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    padded[_corner(array.shape)] = array
    return padded


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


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
