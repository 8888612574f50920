"""`concat_vec_envs`, which may give the SB3 adapter, and so sits above it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from supersuit_next._core.arguments import choose, count
from supersuit_next._core.options import Options
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.vector_env import MultiAgentVecEnv

if TYPE_CHECKING:
    from supersuit_next.sb3 import SB3VecEnv


@overload
def concat_vec_envs(
    vec_env: Any,
    num_vec_envs: int,
    num_cpus: int = 0,
    base_class: Literal["gymnasium"] = "gymnasium",
    **options: Unpack[Options],
) -> MultiAgentVecEnv: ...
@overload
def concat_vec_envs(
    vec_env: Any,
    num_vec_envs: int,
    num_cpus: int = 0,
    base_class: Literal["stable_baselines3"] = ...,
    **options: Unpack[Options],
) -> SB3VecEnv: ...
def concat_vec_envs(
    vec_env: Any,
    num_vec_envs: int,
    num_cpus: int = 0,
    base_class: str = "gymnasium",
    **options: Unpack[Options],
) -> MultiAgentVecEnv | SB3VecEnv:
    """Run clones of an env. The original is left as it is.

    Args:
        vec_env: A one-copy vector env of this library, whose options are kept, or a parallel env.
        num_vec_envs: How many clones to run.
        num_cpus: How many workers to use. As in SuperSuit, 0 and 1 mean this process.
        base_class: `"stable_baselines3"` gives what `sb3.make_vec` gives.
        **options: See `Options`. They override those of `vec_env`.
    """
    choose("base_class", base_class, ("gymnasium", "stable_baselines3"))
    count("num_vec_envs", num_vec_envs, least=1)
    workers = num_cpus if count("num_cpus", num_cpus, least=0) > 1 else 0
    if base_class == "gymnasium":
        return MultiAgentVecEnv(start_engine(vec_env, num_vec_envs, workers, None, options))
    from supersuit_next import sb3

    return sb3.make_vec(vec_env, num_vec_envs, num_workers=workers, **options)
