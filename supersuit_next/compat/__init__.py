"""SuperSuit's names, so that its scripts run after changing one import."""

from typing import TYPE_CHECKING

from supersuit_next._resume import pickles as _pickles
from supersuit_next.compat._old_names import (
    DeprecatedWrapper,
    missing_name,
    stable_baselines_vec_env_v0,
    vectorize_aec_env_v0,
)
from supersuit_next.compat._preprocessing import (
    action_lambda_v1,
    agent_indicator_v0,
    black_death_v3,
    clip_actions_v0,
    clip_reward_v0,
    color_reduction_v0,
    delay_observations_v0,
    dtype_v0,
    flatten_v0,
    frame_skip_v0,
    frame_stack_v1,
    frame_stack_v2,
    max_observation_v0,
    nan_noop_v0,
    nan_random_v0,
    nan_zeros_v0,
    normalize_obs_v0,
    observation_lambda_v0,
    pad_action_space_v0,
    pad_observations_v0,
    reshape_v0,
    resize_v1,
    reward_lambda_v0,
    scale_actions_v0,
    sticky_actions_v0,
)
from supersuit_next.compat._vector import (
    concat_vec_envs_v1,
    gym_vec_env_v0,
    pettingzoo_env_to_vec_env_v1,
    stable_baselines3_vec_env_v0,
    vec_env_args,
)
from supersuit_next.compat._vector_classes import (
    ConcatVecEnv,
    MakeCPUAsyncConstructor,
    MarkovVectorEnv,
    ProcConcatVec,
    SingleVecEnv,
)

__all__ = [
    "ConcatVecEnv",
    "DeprecatedWrapper",
    "MakeCPUAsyncConstructor",
    "MarkovVectorEnv",
    "ProcConcatVec",
    "SingleVecEnv",
    "action_lambda_v1",
    "agent_indicator_v0",
    "black_death_v3",
    "clip_actions_v0",
    "clip_reward_v0",
    "color_reduction_v0",
    "concat_vec_envs_v1",
    "delay_observations_v0",
    "dtype_v0",
    "flatten_v0",
    "frame_skip_v0",
    "frame_stack_v1",
    "frame_stack_v2",
    "gym_vec_env_v0",
    "max_observation_v0",
    "nan_noop_v0",
    "nan_random_v0",
    "nan_zeros_v0",
    "normalize_obs_v0",
    "observation_lambda_v0",
    "pad_action_space_v0",
    "pad_observations_v0",
    "pettingzoo_env_to_vec_env_v1",
    "reshape_v0",
    "resize_v1",
    "reward_lambda_v0",
    "scale_actions_v0",
    "stable_baselines3_vec_env_v0",
    "stable_baselines_vec_env_v0",
    "sticky_actions_v0",
    "vec_env_args",
    "vectorize_aec_env_v0",
]

_pickles.use_public_names(__name__)

if TYPE_CHECKING:  # To a type checker, a module with __getattr__ has every name.
    from supersuit_next.compat._sb3 import SB3VecEnvWrapper as SB3VecEnvWrapper
else:

    def __getattr__(name: str) -> object:
        if name == "SB3VecEnvWrapper":  # it needs the sb3 extra, so it is not in __all__
            from supersuit_next.compat._sb3 import SB3VecEnvWrapper

            return SB3VecEnvWrapper
        raise missing_name(name, __all__)
