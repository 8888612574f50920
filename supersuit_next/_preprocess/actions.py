"""Transforms of actions, and of the rewards that they earn."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from supersuit_next._core.arguments import number
from supersuit_next._core.copying import snapshot
from supersuit_next._preprocess.padding import if_it_fits
from supersuit_next._preprocess.transform import (
    AgentSpec,
    Transform,
    bad_reward,
    blank,
    box_between,
    mask_flags,
    subject,
)


class ClipAction(Transform):
    """Clips actions to their Box."""

    def __init__(self, agent: AgentSpec) -> None:
        super().__init__(agent)
        space = agent.box("Clipping", "action")
        self._low, self._high = space.low, space.high

    def action(self, action: Any) -> Any:
        return np.minimum(np.maximum(action, self._low), self._high)


class ScaleAction(Transform):
    """Multiplies actions by `scale`, and the bounds that it offers too."""

    def __init__(self, agent: AgentSpec, scale: float) -> None:
        super().__init__(agent)
        space = agent.box("Scaling", "action")
        for each in np.ravel(scale):  # An array gives each cell its own.
            number("scale", each)
        self._scale = scale
        low, high = (np.asarray(self.action(each), np.float32) for each in (space.low, space.high))
        self.action_space = box_between(low, high)

    def action(self, action: Any) -> Any:
        if isinstance(self._scale, int) and (dtype := np.asarray(action).dtype).kind in "iu":
            return if_it_fits(np.multiply(action, float(self._scale)), dtype)  # Bytes would wrap.
        return np.multiply(action, self._scale)


class StickyAction(Transform):
    """Repeats the last action that the env got, with the given probability."""

    repeats_actions = True

    def __init__(self, agent: AgentSpec, probability: float) -> None:
        super().__init__(agent)
        self._probability = number(
            "repeat_action_probability", probability, "at least 0 and below 1", lambda p: 0 <= p < 1
        )
        self._random: np.random.Generator | None = None
        self._last: Any = None

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def restart(self) -> None:
        self._last = None

    def action(self, action: Any) -> Any:
        if self._random is None:  # Made late, so that clones of an unused env differ.
            self._random = np.random.default_rng()
        if self._last is not None and self._random.random() < self._probability:
            return snapshot(self._last)
        self._last = snapshot(action)
        return action


class ReplaceNan(Transform):
    """Warns of an action that holds a NaN, and takes `replacement` instead."""

    def __init__(self, agent: AgentSpec, replacement: Any) -> None:
        super().__init__(agent)
        self._replacement = replacement

    def action(self, action: Any) -> Any:
        if not _has_nan(action):
            return action
        replacement = self._replace()
        owner = subject(self.agent.name)
        warnings.warn(f"{owner} got a NaN action, which was replaced.", stacklevel=2)
        return replacement

    def _replace(self) -> Any:
        return snapshot(self._replacement)


class NanToZeros(ReplaceNan):
    """Replaces an action that holds a NaN by zeros."""

    def __init__(self, agent: AgentSpec) -> None:
        super().__init__(agent, blank(agent.action_space))


class NanToRandom(ReplaceNan):
    """Replaces an action that holds a NaN by a random one that the observed mask allows."""

    has_memory = True

    def __init__(self, agent: AgentSpec) -> None:
        super().__init__(agent, None)
        self._seed: int | None = None
        self._sampler: Any = None
        self._mask: Any = None

    def seed(self, seed: int) -> None:
        self._seed = seed
        self._sampler = None

    def observation(self, observation: Any) -> Any:
        if isinstance(observation, dict) and isinstance(self.action_space, Discrete):
            self._mask = snapshot(observation.get("action_mask"))
        return observation

    def _replace(self) -> Any:
        if self._sampler is None:
            # A space of our own, since the user may be drawing from the env's.
            self._sampler = copy.deepcopy(self.action_space)
            entropy = np.random.SeedSequence(self._seed, spawn_key=(self.agent.position,))
            self._sampler.seed(int(entropy.generate_state(1)[0]))
        if self._mask is None:
            return self._sampler.sample()
        legal = mask_flags(self.agent, self._mask, self._sampler.n)
        return self._sampler.sample(legal.astype(np.int8))


class ClipReward(Transform):
    """Clips rewards to a range. NaN stays NaN."""

    def __init__(self, agent: AgentSpec, low: float, high: float) -> None:
        super().__init__(agent)
        number("lower_bound", low, "a number", lambda value: not math.isnan(value))
        number("upper_bound", high, f"lower_bound ({low}) or more", lambda value: value >= low)
        self._low, self._high = low, high

    def reward(self, reward: Any) -> Any:
        low, high = self._low, self._high
        try:
            return low if reward < low else high if reward > high else reward
        except (TypeError, ValueError):
            raise bad_reward(self.agent.name, reward) from None


def _has_nan(action: Any) -> bool:
    if isinstance(action, np.ndarray):
        return action.dtype.kind == "f" and bool(np.count_nonzero(np.isnan(action)))
    if isinstance(action, dict):
        return any(map(_has_nan, action.values()))
    if isinstance(action, tuple | list):
        return any(map(_has_nan, action))
    return bool(np.any(action != action)) if not isinstance(action, int | np.integer) else False
