"""The base class of transforms, with the checks and errors that they share."""

import copy
import functools
from collections.abc import Hashable, Mapping
from contextlib import suppress
from operator import getitem
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.spaces import MASK_KEYS, Leaf, SpaceTree, mask_paths
from supersuit_next._core.writers import Misfit, NestCheck, conform, pick_all
from supersuit_next._preprocess.placement import Keys

Role = Literal["observation", "action"]


class AgentSpec(NamedTuple):
    """One agent of the env underneath a transform."""

    name: Hashable
    """None in a Gymnasium env."""
    position: int
    """Its place in `possible_agents`, or in order of appearance if the env has no such list."""
    observation_space: Space[Any]
    action_space: Space[Any]

    def box(self, doing: str, role: Role = "observation") -> Box:
        """Its observation or action space, which must be a Box. An error begins with `doing`."""
        space = getattr(self, f"{role}_space")
        if not isinstance(space, Box):
            cure = " (observation_lambda_v0 can make one)" if role == "observation" else ""
            raise self.unsuitable(f"{doing} needs a Box {role} space{cure}", role)
        return space

    def unsuitable(self, needs: str, role: Role = "observation") -> VecEnvValueError:
        """The error for a space that a transform cannot take. `needs` begins the sentence."""
        owner = "the env" if self.name is None else f"agent {self.name!r}"
        return VecEnvValueError(f"{needs}, but {owner} has {getattr(self, f'{role}_space')}.")


def subject(name: Hashable) -> str:
    """The first words of a message about this agent."""
    return "The env" if name is None else f"Agent {name!r}"


def bad_reward(agent: Any, reward: Any) -> VecEnvTypeError:
    """The error for a reward that cannot be compared or added."""
    return VecEnvTypeError(
        f"{subject(agent)}: the reward should be a number, but is {brief(reward)}. Fix the env."
    )


def box_between(one: NDArray[Any], other: NDArray[Any]) -> Box:
    """The Box with these two corners, in their dtype."""
    low, high = np.asarray(np.minimum(one, other)), np.asarray(np.maximum(one, other))
    return Box(low, high, dtype=low.dtype.type)


def blank(space: Space[Any]) -> Any:
    """A new value of the space that is all zeros, or as near to zero as its bounds allow."""
    tree = SpaceTree(space)
    if not all(leaf.fixed for leaf in tree.leaves):
        raise VecEnvValueError(
            "This wrapper fills in zeros, so it needs Box, Discrete, MultiDiscrete or MultiBinary "
            f"spaces, or a Dict or Tuple of them, but got {space}."
        )
    return tree.padding()


def blank_observation(space: Space[Any]) -> Any:
    """`blank`, but with an action mask that allows everything, since a policy must still choose."""
    tree = SpaceTree(space)
    zeros = blank(space)
    return tree.nest(
        leaf.pick(zeros) if set(MASK_KEYS).isdisjoint(leaf.path) else np.ones_like(leaf.padding)
        for leaf in tree.leaves
    )


def mask_flags(agent: AgentSpec, mask: Any, *widths: int) -> NDArray[np.bool_]:
    """The mask as flat bools. Only 0 and 1 are taken, since logits would come out inverted."""
    array = as_numbers(mask)
    if array is None or array.size not in widths or (array != array.astype(bool)).any():
        raise VecEnvValueError(
            f"{subject(agent.name)}: the action mask must have {widths[0]} entries, a 0 or 1 for "
            f"each choice, but is {brief(mask)}."
        )
    return array.astype(bool).ravel()


class Transform:
    """Changes one agent's observations, actions or rewards. This base changes nothing.

    A subclass checks the spaces and replaces them in `__init__`, and overrides the hooks that it
    needs; the wrappers skip the others. A hook never writes to what it is given, keeps only copies
    of it, and returns nothing that shares memory with the transform. So the caller may keep a
    result whenever it could have kept the env's own.

    A hook that would broadcast or cast an observation checks it first. Otherwise bad data would
    come out looking good, or raise an error that `on_failure="restart"` mistakes for a crash.

    A transform never loses an action mask. If it changes what actions mean, it overrides `mask`.
    If it moves the cells of a mask in an observation, it overrides `own_mask`. If it drops or
    delays one, it overrides `hides_masks` and calls `set_masks_aside`.
    """

    has_memory: ClassVar[bool] = False
    """Whether `observation` keeps something, and so must see each observation exactly once."""
    repeats_actions: ClassVar[bool] = False
    """Whether it repeats actions at random, so that each agent needs a seed of its own."""
    memory: Any = None
    """The state that `observation` changes in place. `fork` copies it."""

    def __init__(self, agent: AgentSpec) -> None:
        self.agent = agent
        self.observation_space = space = agent.observation_space
        self.action_space = agent.action_space
        self._own_shape, self._own_dtype = space.shape, space.dtype
        self._is_discrete = isinstance(space, Discrete)

    @classmethod
    def overrides(cls, hook: str) -> bool:
        """Whether the hook of this name does anything."""
        return getattr(cls, hook) is not getattr(Transform, hook)

    def seed(self, seed: int) -> None:
        """Seed its random generator, if it has one."""

    def restart(self) -> None:
        """Forget the agent's episode."""

    def fork(self) -> Self:
        """A copy whose `observation` can be called without disturbing this one's `memory`."""
        fork = copy.copy(self)
        fork.memory = copy.deepcopy(self.memory)
        fork.hidden_masks = self.hidden_masks  # shared, since they are always the latest
        return fork

    def observation(self, observation: Any) -> Any:
        """Turn the env's observation into the agent's."""
        return observation

    def action(self, action: Any) -> Any:
        """Turn the agent's action into the env's."""
        return action

    def reward(self, reward: Any) -> Any:
        """Turn the env's reward into the agent's."""
        return reward

    def mask(self, mask: Any) -> Any:
        """Turn a mask of the env's actions into one of the agent's. Raise ValueError if bad."""
        return mask

    def own_mask(self, mask: Any) -> Any:
        """Undo what `observation` did to the mask in an observation. Leave any other as it is."""
        return mask

    @property
    def hides_masks(self) -> bool:
        """Whether `observation` may leave out or delay a mask that it is given."""
        return False

    @functools.cached_property
    def hidden_masks(self) -> dict[Keys, Any]:
        """If it `hides_masks`: those of the last observation, by the keys that lead to them."""
        return {}

    def set_masks_aside(self, observation: Any) -> None:
        """Copy the masks in an observation of the env's. One at the top need not be declared."""
        found = self.hidden_masks
        found.clear()
        if isinstance(observation, dict | Mapping):
            for key in MASK_KEYS:
                if (mask := observation.get(key)) is not None:
                    found[key,] = snapshot(mask)
        for path in self._deeper_masks:
            with suppress(LookupError, TypeError):
                found[path] = snapshot(functools.reduce(getitem, path, observation))

    def check(self, observation: Any) -> None:
        """Refuse an observation that the shapes and dtypes of the env's own space cannot hold."""
        if type(observation) is np.ndarray:
            if observation.shape == self._own_shape and observation.dtype == self._own_dtype:
                return
        elif self._is_discrete and type(observation) in (int, np.int64):
            return
        try:
            leaves, nests = self._parts
            for leaf in leaves:
                (part,) = pick_all(leaf, [observation])
                if leaf.fixed:
                    conform(leaf, part)
            nests.write([observation], (), ())
        except Misfit as misfit:
            raise self.misfit(str(misfit)) from None

    def shaped(self, observation: Any) -> Any:
        """The observation as an array of the env's own shape, in whatever dtype it came."""
        if getattr(observation, "shape", None) == self._own_shape:
            return observation
        array = as_numbers(observation)
        if array is None or array.shape != self._own_shape:
            self.check(observation)
        return array

    def convert(self, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """A copy in `dtype`. Fractions are dropped, but a value that would wrap is refused."""
        if dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
            limits = np.iinfo(dtype)
            for extreme in (array.min().item(), array.max().item()):
                if not limits.min - 1 < extreme < limits.max + 1:
                    raise self.misfit(f"comes to {extreme}, which {dtype} cannot hold")
        return array.astype(dtype)

    def misfit(self, problem: str) -> VecEnvValueError:
        """The error for an observation that is not of the env's own space."""
        return VecEnvValueError(
            f"{subject(self.agent.name)}: the observation {problem}. Make the env and its "
            "observation_space agree."
        )

    @functools.cached_property
    def _deeper_masks(self) -> list[Keys]:
        return [path for path in mask_paths(self.agent.observation_space) if len(path) > 1]

    @functools.cached_property
    def _parts(self) -> tuple[tuple[Leaf, ...], NestCheck]:
        space = self.agent.observation_space
        return SpaceTree(space).leaves, NestCheck(space)
