"""A way to call each preprocessing wrapper, and the spaces to try it on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from tests.preprocess.toys import GREY, KINDS, RGB, VECTOR, toy

CHOICE = Discrete(5)
UNEVEN = Box(np.float32([-1, 0, 2]), np.float32([1, 7, 2.5]))
MASKED = Dict(observation=VECTOR, action_mask=Box(1, 1, (5,), np.int8))
UNEQUAL = [VECTOR, Box(-5, 1, (2,), np.float32), Box(1, 9, (3,), np.float32)]
UNEQUAL_IMAGES = [RGB, Box(0, 255, (8, 2, 1), np.uint8), RGB]
UNEQUAL_CHOICES = [CHOICE, Discrete(2), Discrete(3)]
MULTI_AGENT = ("agent_indicator", "black_death", "pad_")


def negate(value, space):
    return -value


def tag(value, space, agent="none"):
    return value + len(agent)


def first_two(observation, space):
    return observation[:2]


def two_cells(space):
    return Box(space.low[:2], space.high[:2])


def choices(space):
    return CHOICE


def from_choice(action, space):
    return np.full(space.shape, action / 4, space.dtype)


def double(reward):
    return 2 * reward


def overshoot(action, rng):
    return action * 3


def sometimes_nan(action, rng):
    if rng.random() < 0.3:
        action[rng.integers(len(action))] = np.nan
    return action


class Case(NamedTuple):
    name: str
    arguments: dict[str, Any]
    """In the order of the parameters."""
    observations: Any = VECTOR
    actions: Any = VECTOR
    spoil: Callable | None = None
    within: float = 0

    def make(self, library, kind, *, by_keyword=False, **options):
        wrapper = getattr(library, self.name)
        env = toy(kind, self.observations, self.actions, **options)
        if by_keyword:
            return wrapper(env=env, **self.arguments)
        return wrapper(env, *self.arguments.values())


SAME_AS_SUPERSUIT = [
    Case("action_lambda_v1", {"change_action_fn": from_choice, "change_space_fn": choices}),
    Case("action_lambda_v1", {"change_action_fn": tag, "change_space_fn": two_cells}),
    *(Case("agent_indicator_v0", {}, space) for space in (VECTOR, GREY, RGB, CHOICE)),
    Case("agent_indicator_v0", {}, Box(-np.inf, np.inf, (2,), np.float64)),
    Case("agent_indicator_v0", {"type_only": True}),
    Case("clip_actions_v0", {}, spoil=overshoot),
    Case("clip_reward_v0", {}),
    Case("clip_reward_v0", {"lower_bound": -0.5, "upper_bound": np.inf}),
    Case("color_reduction_v0", {}, RGB),
    *(Case("color_reduction_v0", {"mode": mode}, RGB) for mode in "RGB"),
    *(Case("delay_observations_v0", {"delay": delay}) for delay in (0, 2)),
    Case("delay_observations_v0", {"delay": 1}, MASKED, CHOICE),
    Case("dtype_v0", {"dtype": np.float32}, RGB),
    Case("dtype_v0", {"dtype": "int16"}),
    Case("flatten_v0", {}, RGB),
    *(Case("frame_skip_v0", {"num_frames": frames}) for frames in (1, 2, 4)),
    *(
        case
        for name in ("frame_stack_v1", "frame_stack_v2")
        for case in (
            *(Case(name, {}, space) for space in (VECTOR, GREY, RGB, CHOICE)),
            Case(name, {"stack_size": 1}, GREY),
            *(Case(name, {"stack_size": 3, "stack_dim": 0}, space) for space in (VECTOR, RGB)),
        )
    ),
    *(Case("max_observation_v0", {"memory": memory}, GREY) for memory in (1, 3)),
    Case("max_observation_v0", {"memory": 2}, CHOICE),
    Case("nan_noop_v0", {"no_op_action": np.ones(4, np.float32)}, spoil=sometimes_nan),
    Case("nan_random_v0", {}),
    Case("nan_zeros_v0", {}, spoil=sometimes_nan),
    Case("normalize_obs_v0", {}, UNEVEN),
    Case("normalize_obs_v0", {"env_min": -1, "env_max": 3}, Box(0, 255, (3, 2), np.float64)),
    Case("observation_lambda_v0", {"change_observation_fn": tag}),
    Case(
        "observation_lambda_v0",
        {"change_observation_fn": first_two, "change_obs_space_fn": two_cells},
    ),
    *(Case("pad_action_space_v0", {}, VECTOR, spaces) for spaces in (UNEQUAL, UNEQUAL_CHOICES)),
    *(Case("pad_observations_v0", {}, spaces) for spaces in (UNEQUAL, UNEQUAL_IMAGES)),
    Case("reshape_v0", {"shape": (3, 30)}, RGB),
    *(Case("resize_v1", {"x_size": 4, "y_size": 9}, space, within=1) for space in (GREY, RGB)),
    Case("resize_v1", {"x_size": 4, "y_size": 3}, Box(0, 1, (7, 9), np.float32), within=1e-6),
    Case("resize_v1", {"x_size": 7, "y_size": 4, "linear_interp": False}, RGB),
    Case("reward_lambda_v0", {"change_reward_fn": double}),
    Case("scale_actions_v0", {"scale": 0.5}),
    *(
        Case("sticky_actions_v0", {"repeat_action_probability": 0.5}, VECTOR, space)
        for space in (VECTOR, CHOICE)
    ),
]
OURS_ONLY = [
    *(Case("black_death_v3", {}, space) for space in (VECTOR, CHOICE)),
    Case("delay_observations_v0", {"delay": 2}, CHOICE),
    Case("reshape_v0", {"shape": (-1, 5)}, RGB),
    Case("agent_indicator_v0", {}, UNEQUAL),
    Case("frame_stack_v1", {"stack_size": 3, "stack_dim": 0}, GREY),
    Case("nan_random_v0", {}, spoil=sometimes_nan),
    Case("observation_lambda_v0", {"change_observation_fn": negate}),
    Case("pad_observations_v0", {}, UNEQUAL_CHOICES),
]
ALL = SAME_AS_SUPERSUIT + OURS_ONLY


def on_every_kind(cases):
    """Parametrise a test over `case` and each `kind` of env that its wrapper takes."""
    pairs = [
        pytest.param(case, kind, id=f"{case.name}-{index}-{kind}")
        for index, case in enumerate(cases)
        for kind in KINDS
        if not (kind == "gym" and case.name.startswith(MULTI_AGENT))
    ]
    return pytest.mark.parametrize(("case", "kind"), pairs)
