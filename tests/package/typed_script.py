"""A user's script that must pass `mypy --strict` against the installed package."""

from typing import Any, assert_type

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

import supersuit_next as sn


def check(infos: sn.InfoBatch) -> None:
    assert_type(infos["_final_obs"], NDArray[np.bool_])
    assert_type(infos["restarted"], NDArray[np.bool_])
    assert_type(infos["episode_seed"], NDArray[np.int64])
    assert_type(infos["a key of the env's"], Any)
    assert_type(sn.unbatch_infos(infos, 4), list[dict[str, Any]])


with sn.make_vec("classic/rps_v2", 2, autoreset_mode="SameStep") as envs:
    assert_type(envs, sn.MultiAgentVecEnv)
    stock: VectorEnv[Any, Any, Any] = envs

    observations, infos = envs.reset(seed=0)
    assert_type(infos["agent_mask"], NDArray[np.bool_])
    check(infos)

    observations, rewards, terminated, truncated, infos = envs.step(envs.action_space.sample())
    assert_type(rewards, NDArray[np.float32])
    assert_type(terminated, NDArray[np.bool_])
    assert_type(truncated, NDArray[np.bool_])
    assert_type(infos["agent_mask"], NDArray[np.bool_])
    assert_type(infos["final_obs"], NDArray[np.object_])
    assert_type(infos["final_info"], sn.InfoBatch)

    wrapped = sn.wrappers.RecordEpisodeStatistics(envs)
    assert_type(wrapped.reset()[1]["agent_mask"], NDArray[np.bool_])
    assert_type(wrapped.step([0, 0, 0, 0])[4]["agent_mask"], NDArray[np.bool_])

with sn.make_teams("classic/rps_v2") as teams:
    assert_type(teams.reset()[1]["player"]["agent_mask"], NDArray[np.bool_])

# These are mistakes. Under --strict, an ignore that silences nothing is an error.
sn.make_vec("classic/rps_v2", done_signal="twice")  # type: ignore[arg-type]
sn.make_vec("classic/rps_v2", autoreset="SameStep")  # type: ignore[call-arg]
sn.make_vex("classic/rps_v2")  # type: ignore[attr-defined]
