"""SuperSuit's preprocessing wrappers, under their names and with their arguments.

Each returns the kind of env that it was given.
"""

import re
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from numpy.typing import DTypeLike
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec

from supersuit_next._core.arguments import count
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._preprocess import actions, arrays, functions, history, images, padding
from supersuit_next._preprocess.black_death import BlackDeath
from supersuit_next._preprocess.frame_skip import FrameSkipAEC, FrameSkipGym, FrameSkipParallel
from supersuit_next._preprocess.identity import AgentIndicator
from supersuit_next._preprocess.wrappers import (
    EnvT,
    MultiAgentEnvT,
    not_an_env,
    possible_agents,
    wrap,
)


def color_reduction_v0(env: EnvT, mode: str = "full") -> EnvT:
    """Turn RGB images into grey ones: the luma ("full"), or the channel "R", "G" or "B"."""
    return wrap(env, images.ReduceColor, mode)


def resize_v1(env: EnvT, x_size: int, y_size: int, linear_interp: bool = True) -> EnvT:
    """Resize images to `y_size` rows of `x_size`. Linear interpolation needs the extra `image`.

    Linear interpolation is OpenCV's, on SuperSuit's grid. Nearest needs no OpenCV. Any number of
    channels works.
    """
    kind = images.ResizeBilinear if linear_interp else images.ResizeNearest
    return wrap(env, kind, x_size, y_size)


def dtype_v0(env: EnvT, dtype: DTypeLike) -> EnvT:
    """Convert Box observations to `dtype`, without rescaling them.

    Fractions are dropped, and infinite bounds become an integer dtype's limits. Bounds or an
    observation that would wrap round are an error.
    """
    return wrap(env, arrays.Cast, dtype)


def flatten_v0(env: EnvT) -> EnvT:
    """Flatten Box observations to one dimension."""
    return wrap(env, arrays.Reshape, (-1,), True)


def reshape_v0(env: EnvT, shape: tuple[int, ...]) -> EnvT:
    """Give Box observations another shape of the same size, which may hold a -1."""
    return wrap(env, arrays.Reshape, shape, False)


def normalize_obs_v0(env: EnvT, env_min: float = 0.0, env_max: float = 1.0) -> EnvT:
    """Map float observations linearly from their finite bounds to `env_min` and `env_max`.

    Bounds so wide that their distance overflows are an error.
    """
    return wrap(env, arrays.Normalize, env_min, env_max)


def frame_stack_v1(env: EnvT, stack_size: int = 4, stack_dim: int = -1) -> EnvT:
    """Stack the latest observations, oldest first, on axis 0 or -1. A stack starts with zeros.

    It takes a Box of one to three dimensions, on either axis, or a Discrete with any `start`.
    """
    return wrap(env, history.StackFrames, stack_size, stack_dim, False)


def frame_stack_v2(env: EnvT, stack_size: int = 4, stack_dim: int = -1) -> EnvT:
    """Like `frame_stack_v1`, but a stack starts full of the agent's first observation."""
    return wrap(env, history.StackFrames, stack_size, stack_dim, True)


def max_observation_v0(env: EnvT, memory: int) -> EnvT:
    """Observe the cell-wise maximum of the last `memory` observations."""
    return wrap(env, history.MaxObservation, memory)


def delay_observations_v0(env: EnvT, delay: int) -> EnvT:
    """Observe what happened `delay` steps ago, and zeros until then.

    Discrete and nested spaces work too. An `"action_mask"` in the observation is delayed with it,
    but a vector env's `action_masks()` says what is legal now.
    """
    return wrap(env, history.DelayObservation, delay)


def clip_actions_v0(env: EnvT) -> EnvT:
    """Clip Box actions to their bounds."""
    return wrap(env, actions.ClipAction)


def scale_actions_v0(env: EnvT, scale: float) -> EnvT:
    """Multiply Box actions by `scale` on their way in. The bounds offered are multiplied too."""
    return wrap(env, actions.ScaleAction, scale)


def sticky_actions_v0(env: EnvT, repeat_action_probability: float) -> EnvT:
    """Repeat an agent's last action instead of its new one, with this probability.

    It does so even if the env's mask no longer allows that action.
    """
    return wrap(env, actions.StickyAction, repeat_action_probability)


def nan_noop_v0(env: EnvT, no_op_action: Any) -> EnvT:
    """Warn of an action that holds a NaN, and take `no_op_action` instead."""
    return wrap(env, actions.ReplaceNan, no_op_action)


def nan_zeros_v0(env: EnvT) -> EnvT:
    """Warn of an action that holds a NaN, and take zeros instead."""
    return wrap(env, actions.NanToZeros)


def nan_random_v0(env: EnvT) -> EnvT:
    """Warn of an action that holds a NaN, and take a random one instead.

    A Discrete action obeys `observation["action_mask"]`. The draws follow from `reset`'s seed.
    """
    return wrap(env, actions.NanToRandom)


def clip_reward_v0(env: EnvT, lower_bound: float = -1, upper_bound: float = 1) -> EnvT:
    """Clip each step's reward."""
    return wrap(env, actions.ClipReward, lower_bound, upper_bound)


def frame_skip_v0(env: EnvT, num_frames: int | tuple[int, int], default_action: Any = None) -> EnvT:
    """Hold each action for `num_frames` steps, and add up the rewards.

    The env needs no `np_random`, and may change the actions that it gets. An action is held even
    if the env's mask no longer allows it.

    Args:
        env: The env to wrap.
        num_frames: A count, or (not on AEC envs) an inclusive range to draw each count from.
        default_action: What an agent of a parallel env plays if it is born during a skip.
    """
    is_range = isinstance(num_frames, tuple | list) and len(num_frames) == 2
    bounds: Any = num_frames if is_range else (num_frames, num_frames)
    low = count("num_frames", bounds[0], least=1)
    high = count("The upper end of num_frames", bounds[1], least=low)
    if isinstance(env, ParallelEnv):
        return FrameSkipParallel(env, low, high, default_action)
    if isinstance(env, AECEnv):
        if low != high:
            raise VecEnvValueError(
                f"On an AEC env num_frames must be one integer, but got {num_frames}. A range "
                "needs the parallel env."
            )
        return FrameSkipAEC(env, low)
    if isinstance(env, gymnasium.Env):
        return FrameSkipGym(env, low, high)
    raise not_an_env(env)


def observation_lambda_v0(
    env: EnvT,
    change_observation_fn: Callable[..., Any],
    change_obs_space_fn: Callable[..., Any] | None = None,
) -> EnvT:
    """Observe `change_observation_fn(observation, old_space[, agent])`.

    The new space is `change_obs_space_fn(old_space[, agent])`. For a Box it may be left out, and
    is then the Box between the changed bounds. If it leaves out the `"action_mask"`, a vector
    env's `action_masks()` still gives it.

    The agent is passed if the function has a parameter for it: one with no default, a default of
    None, or "agent" in its name. So `lambda obs, space, k=k: ...` keeps its `k`.
    """
    return wrap(env, functions.MapObservation, change_observation_fn, change_obs_space_fn)


def action_lambda_v1(
    env: EnvT, change_action_fn: Callable[..., Any], change_space_fn: Callable[..., Any]
) -> EnvT:
    """Give the env `change_action_fn(action, old_space[, agent])`.

    The new space is `change_space_fn(old_space[, agent])`. The agent is passed as in
    `observation_lambda_v0`.

    If the env has masks, a vector env's `action_masks()` gives those of the new actions. For that,
    the new space must be Discrete, and the function is tried once on each of its actions. If that
    cannot settle what is legal, asking is an error until the result has an `action_masks` method.
    """
    return wrap(env, functions.MapAction, change_action_fn, change_space_fn)


def reward_lambda_v0(env: EnvT, change_reward_fn: Callable[[Any], Any]) -> EnvT:
    """Replace each step's reward by `change_reward_fn(reward)`."""
    return wrap(env, functions.MapReward, change_reward_fn)


def black_death_v3(env: MultiAgentEnvT) -> MultiAgentEnvT:
    """Keep absent agents in the game, with zeros for observations and rewards, until it ends.

    On the last step each agent gets the flag with which it finished. Agents that join late are
    covered, and Discrete and nested spaces work too.
    """
    if isinstance(env, ParallelEnv):
        return BlackDeath(env)
    if not isinstance(env, AECEnv):
        raise not_an_env(env, "a PettingZoo parallel or AEC env")
    if not env.metadata.get("is_parallelizable"):
        raise VecEnvValueError(
            f"Black death needs an env whose agents act together, but {env} does not have "
            'metadata["is_parallelizable"] set.'
        )
    return parallel_to_aec(BlackDeath(aec_to_parallel(env)))


def pad_observations_v0(env: MultiAgentEnvT) -> MultiAgentEnvT:
    """Pad every agent's observations with zeros, to one common space.

    Nested spaces and mixed dtypes work. An `"action_mask"` is kept even if the space does not
    declare it. One that it declares is padded at its end, which a vector env's `action_masks()`
    allows for.
    """
    spaces = {agent: env.observation_space(agent) for agent in possible_agents(env)}
    return wrap(env, padding.PadObservation, padding.common_space(spaces, "observation"))


def pad_action_space_v0(env: MultiAgentEnvT) -> MultiAgentEnvT:
    """Give every agent one action space. Extra cells are dropped; extra choices mean the first.

    Nested spaces work. Box actions arrive in the agent's dtype, or as they are if it cannot hold
    them. An array of neither the padded shape nor the agent's is an error. If the env has masks, a
    vector env's `action_masks()` widens them, with False for the extra choices.
    """
    spaces = {agent: env.action_space(agent) for agent in possible_agents(env)}
    return wrap(env, padding.PadAction, padding.common_space(spaces, "action"))


def agent_indicator_v0(env: MultiAgentEnvT, type_only: bool = False) -> MultiAgentEnvT:
    """Add a one-hot of the agent to its observations: as cells of a vector, or image channels.

    With `type_only`, agents named `<type>_<number>` share their type's one-hot. Agents' spaces may
    differ. A Dict gains the key `"agent_id"`, and a Tuple a last item.
    """
    kinds = {agent: _type_of(agent) if type_only else agent for agent in possible_agents(env)}
    labels = {kind: label for label, kind in enumerate(dict.fromkeys(kinds.values()))}
    if type_only and len(labels) == 1:
        warnings.warn("All agents are of one type, so the indicator tells nothing.", stacklevel=2)
    return wrap(env, AgentIndicator, {agent: labels[kind] for agent, kind in kinds.items()})


def _type_of(agent: object) -> str:
    match = re.match(r"(.+?)_\d", str(agent))
    if match is None:
        raise VecEnvValueError(
            f"type_only=True needs agents named <type>_<number>, but one is named {agent!r}."
        )
    return match[1]
