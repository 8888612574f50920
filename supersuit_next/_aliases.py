"""SuperSuit's submodules. Each is made when it is imported, and shows some names of `compat`."""

import importlib
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from supersuit_next._core.errors import VecEnvAttributeError

_ROOT = "supersuit_next."

# A package has the names of all its modules. `compat` explains those that are no longer offered.
_NAMES = {
    "aec_vector.create": "vectorize_aec_env_v0",
    "generic_wrappers.basic_wrappers": "clip_actions_v0 clip_reward_v0 color_reduction_v0 dtype_v0 "
    "flatten_v0 normalize_obs_v0 reshape_v0 resize_v1 scale_actions_v0",
    "generic_wrappers.delay_observations": "delay_observations_v0",
    "generic_wrappers.frame_skip": "frame_skip_v0",
    "generic_wrappers.frame_stack": "frame_stack_v1 frame_stack_v2",
    "generic_wrappers.max_observation": "max_observation_v0",
    "generic_wrappers.nan_wrappers": "nan_noop_v0 nan_random_v0 nan_zeros_v0",
    "generic_wrappers.sticky_actions": "sticky_actions_v0",
    "lambda_wrappers.action_lambda": "action_lambda_v1",
    "lambda_wrappers.observation_lambda": "observation_lambda_v0",
    "lambda_wrappers.reward_lambda": "reward_lambda_v0",
    "multiagent_wrappers.agent_indication": "agent_indicator_v0",
    "multiagent_wrappers.black_death": "black_death_v3",
    "multiagent_wrappers.padding_wrappers": "pad_action_space_v0 pad_observations_v0",
    "vector.concat_vec_env": "ConcatVecEnv SingleVecEnv",
    "vector.constructors": "ConcatVecEnv MakeCPUAsyncConstructor ProcConcatVec",
    "vector.markov_vector_wrapper": "MarkovVectorEnv",
    "vector.multiproc_vec": "ProcConcatVec",
    "vector.sb3_vector_wrapper": "SB3VecEnvWrapper",
    "vector.sb_vector_wrapper": "",
    "vector.single_vec_env": "SingleVecEnv",
    "vector.utils.shared_array": "",
    "vector.utils.space_wrapper": "",
    "vector.vector_constructors": "MakeCPUAsyncConstructor MarkovVectorEnv concat_vec_envs_v1 "
    "gym_vec_env_v0 pettingzoo_env_to_vec_env_v1 stable_baselines3_vec_env_v0 "
    "stable_baselines_vec_env_v0 vec_env_args",
}


def is_alias(module: str) -> bool:
    """Whether SuperSuit has this submodule, which is named in full."""
    return bool(_within(module))


def _within(module: str) -> list[str]:
    return [each for each in _NAMES if f"{_ROOT}{each}.".startswith(f"{module}.") and "." in module]


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if is_alias(module := f"{self.__name__}.{name}"):
            return importlib.import_module(module)
        return getattr(importlib.import_module(f"{_ROOT}compat"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # SuperSuit's vector functions call one another through these modules, and ours do not.
        is_vector = self.__name__.startswith(f"{_ROOT}vector")
        if is_vector and name in vars(self).get("__all__", ()) and value is not getattr(self, name):
            raise VecEnvAttributeError(
                f"{self.__name__}.{name} cannot be replaced, because the library's own functions "
                "would go on using the original. Call your replacement directly."
            )
        super().__setattr__(name, value)


class AliasFinder(MetaPathFinder, Loader):
    """For `sys.meta_path`."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_ROOT) or not is_alias(fullname):
            return None
        return ModuleSpec(fullname, self, is_package=fullname.removeprefix(_ROOT) not in _NAMES)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        names = {name for each in _within(module.__name__) for name in _NAMES[each].split()}
        if hasattr(module, "__path__"):
            names.discard("SB3VecEnvWrapper")  # so that `*` needs no extra
        vars(module)["__all__"] = sorted(names)
