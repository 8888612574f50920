"""The public surface is a promise: a name may be added here, but never taken away."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import supersuit_next as sn

NAMES = {
    "supersuit_next": """
        SeatView TurnBasedVecEnv make_turn_based
        BatchedEnv BatchedResult ByAgent Stepping
        FrozenPolicy OpponentPool RandomPolicy
        ConcatVecEnv DirectDriveDifference DirectDriveReport EnvError Estimate Evaluation InfoBatch
        MultiAgentVecEnv Options Policy ProcConcatVecEnv ReadyBatch ReadyTeams StepTimeoutError
        TeamView TeamsVecEnv VecEnvError WorkerError batch_infos check_direct_drive concat_vec_envs
        evaluate make_teams make_vec pettingzoo_env_to_vec_env unbatch_infos wrappers
    """,
    "supersuit_next.compat": """
        ConcatVecEnv DeprecatedWrapper MakeCPUAsyncConstructor MarkovVectorEnv ProcConcatVec
        SingleVecEnv action_lambda_v1 agent_indicator_v0 black_death_v3 clip_actions_v0
        clip_reward_v0 color_reduction_v0 concat_vec_envs_v1 delay_observations_v0 dtype_v0
        flatten_v0 frame_skip_v0 frame_stack_v1 frame_stack_v2 gym_vec_env_v0 max_observation_v0
        nan_noop_v0 nan_random_v0 nan_zeros_v0 normalize_obs_v0 observation_lambda_v0
        pad_action_space_v0 pad_observations_v0 pettingzoo_env_to_vec_env_v1 reshape_v0 resize_v1
        reward_lambda_v0 scale_actions_v0 stable_baselines3_vec_env_v0 stable_baselines_vec_env_v0
        sticky_actions_v0 vec_env_args vectorize_aec_env_v0
    """,
    "supersuit_next.sb3": """
        SB3VecEnv learn load_checkpoint make_vec save_checkpoint
    """,
    "supersuit_next.skrl": "make_env wrap",
    "supersuit_next.torchrl": "TorchRLEnv make_env",
    "supersuit_next.wrappers": """
        Change FrameStackObservation MultiAgentVecWrapper NormalizeObservation NormalizeReward
        RecordEpisodeStatistics RecordVideo StepResult TeamsWrapper
    """,
}
OPTIONS = """
    autoreset_mode autoreset_options done_signal copy check step_timeout on_failure max_restarts
    direct pad agent_id split_agents with_state reseed_episodes resumable backend ray_options
    finish team_reward
"""


@pytest.mark.parametrize("name", NAMES)
def test_a_public_module_exports_just_what_was_promised(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(NAMES[name].split())
    assert all(hasattr(module, each) for each in module.__all__)


def test_no_other_module_looks_public():
    found = {module.name for module in pkgutil.walk_packages(sn.__path__, "supersuit_next.")}
    assert {name for name in found if "._" not in name} == set(NAMES) - {"supersuit_next"}


def test_the_options_are_those_promised():
    assert sorted(sn.Options.__annotations__) == sorted(OPTIONS.split())


def test_the_versioned_names_are_at_the_top_level_too():
    versioned = re.findall(r"\w+_v\d\b", NAMES["supersuit_next.compat"])
    assert versioned
    assert all(getattr(sn, name) is getattr(sn.compat, name) for name in versioned)


def test_the_reference_has_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"^::: (\S+)$", page, re.MULTILINE))
    for module, names in NAMES.items():
        if module not in shown:  # a whole module is shown with all of its `__all__`
            assert {f"{module}.{name}" for name in names.split()} <= shown
