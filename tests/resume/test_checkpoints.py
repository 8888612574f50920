"""Stable-Baselines3, saved and resumed between updates, ends with an unbroken run's weights."""

import subprocess
import sys
from functools import partial, partialmethod

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

import supersuit_next as sn
from tests.engine.faults.helpers import ROOT
from tests.resume.test_vector_env import Levels
from tests.shard.test_real_envs import factory_of

SETTINGS = {"n_steps": 4, "batch_size": 12, "n_epochs": 2, "seed": 0, "device": "cpu"}
ROLLOUT = 4 * 6


def ours(**options):
    envs = sn.make_vec(factory_of("simple_spread"), 2, autoreset_mode="SameStep", **options)
    envs = sn.wrappers.NormalizeObservation(sn.wrappers.RecordEpisodeStatistics(envs))
    return PPO("MlpPolicy", sn.sb3.SB3VecEnv(sn.wrappers.NormalizeReward(envs)), **SETTINGS)


def theirs(**options):
    nested = partial(Levels, observation_space=spaces.Dict(a=spaces.Box(-1, 1, (2,))))
    envs = VecFrameStack(VecNormalize(sn.sb3.make_vec(nested, 2, **options)), 2)
    return MaskablePPO("MultiInputPolicy", envs, **SETTINGS)


def recurrent(**options):
    envs, small = sn.sb3.make_vec(Levels, 2, **options), {"lstm_hidden_size": 4}
    return RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=small, **SETTINGS)


def images(**options):
    pixels = partial(Levels, observation_space=spaces.Box(0, 255, (36, 36, 3), np.uint8))
    return PPO("CnnPolicy", sn.sb3.make_vec(pixels, 2, **options), **SETTINGS)


class Fading(VecEnvWrapper):
    """Each step's rewards count for less than the last's."""

    scale = 1.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.scale *= 0.9
        return observations, rewards * self.scale, dones, infos


class Noisy(VecNormalize):
    def __init__(self, venv):
        super().__init__(venv)
        self.generator = np.random.default_rng(0)

    def normalize_reward(self, reward):
        return super().normalize_reward(reward + self.generator.random())


class NoisyAndSaved(Noisy):
    def get_state(self):
        return self.generator.bit_generator.state

    def set_state(self, state):
        self.generator.bit_generator.state = state


def users(noisy=NoisyAndSaved, **options):
    rows = sn.wrappers.RecordEpisodeStatistics(
        sn.make_vec(Levels, 2, autoreset_mode="SameStep", **options)
    )
    return PPO("MlpPolicy", Fading(noisy(sn.sb3.SB3VecEnv(NormalizeReward(rows)))), **SETTINGS)


def weights(model):
    return b"".join(each.numpy().tobytes() for each in model.policy.state_dict().values())


@pytest.mark.parametrize("make", [ours, theirs, recurrent, images, users])
def test_the_weights_are_those_of_an_unbroken_run(make, tmp_path):
    unbroken = make(resumable=True).learn(5 * ROLLOUT)
    first = make(resumable=True).learn(2 * ROLLOUT)
    sn.sb3.save_checkpoint(tmp_path / "run.pt", first)
    resumed = make(resumable=True)
    sn.sb3.load_checkpoint(tmp_path / "run.pt", resumed)
    resumed.learn(3 * ROLLOUT, reset_num_timesteps=False)
    assert weights(resumed) == weights(unbroken) != weights(first)
    returns = [[info["r"] for info in model.ep_info_buffer] for model in (resumed, unbroken)]
    assert returns[0] == returns[1] != []


def test_a_job_that_is_killed_while_it_saves_goes_on_from_the_last_checkpoint(tmp_path):
    path = tmp_path / "run.pt"
    script = f"""
import os, signal, torch, supersuit_next as sn
from tests.resume.test_checkpoints import ROLLOUT, ours
torch.set_num_threads({torch.get_num_threads()})  # the weights' last bits depend on it
model = ours(resumable=True, num_workers=1).learn(ROLLOUT)
sn.sb3.save_checkpoint({str(path)!r}, model)
model.learn(ROLLOUT, reset_num_timesteps=False)
def killed_halfway(content, draft, **options):
    draft.write_bytes(b"half")
    os.kill(os.getpid(), signal.SIGKILL)
torch.save = killed_halfway
sn.sb3.save_checkpoint({str(path)!r}, model)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -9
    unbroken, resumed = ours(resumable=True).learn(3 * ROLLOUT), ours(resumable=True)
    sn.sb3.load_checkpoint(path, resumed)
    assert weights(resumed.learn(2 * ROLLOUT, reset_num_timesteps=False)) == weights(unbroken)


def test_a_file_with_a_hard_link_is_not_written_over_either(tmp_path):
    path, model = tmp_path / "run.pt", ours(resumable=True).learn(ROLLOUT)
    sn.sb3.save_checkpoint(path, model)
    (best := tmp_path / "best.pt").hardlink_to(path)
    before = path.read_bytes()
    sn.sb3.save_checkpoint(path, model.learn(ROLLOUT, reset_num_timesteps=False))
    assert best.read_bytes() == before != path.read_bytes()


def test_a_callback_can_save_only_between_updates(tmp_path):
    saved = []

    class Saver(BaseCallback):
        def save(self, when):
            try:
                sn.sb3.save_checkpoint(tmp_path / "run.pt", self.model)
                saved.append((when, self.num_timesteps))
            except RuntimeError as error:
                assert "_on_rollout_start" in str(error)
            return True

        _on_rollout_start = partialmethod(save, "start")
        _on_rollout_end = partialmethod(save, "end")
        _on_step = partialmethod(save, "step")

    unbroken = ours(resumable=True).learn(2 * ROLLOUT, Saver())
    assert saved == [("start", 0), ("start", ROLLOUT)]
    sn.sb3.load_checkpoint(tmp_path / "run.pt", resumed := ours(resumable=True))
    assert weights(resumed.learn(ROLLOUT, reset_num_timesteps=False)) == weights(unbroken)


def test_what_does_not_fit_is_refused_and_changes_nothing(tmp_path):
    path = tmp_path / "run.pt"
    sn.sb3.save_checkpoint(path, ours(resumable=True).learn(ROLLOUT))
    model = PPO("MlpPolicy", sn.sb3.make_vec(factory_of("simple_spread"), 2, resumable=True))
    before = weights(model), torch.get_rng_state().tolist()
    with pytest.raises(ValueError, match="NormalizeReward"):
        sn.sb3.load_checkpoint(path, model)
    with pytest.raises(ValueError, match="is damaged"):
        (tmp_path / "half.pt").write_bytes(path.read_bytes()[:500])
        sn.sb3.load_checkpoint(tmp_path / "half.pt", model)
    assert (weights(model), torch.get_rng_state().tolist()) == before
    with pytest.raises(ValueError, match="RecurrentPPO"):
        sn.sb3.load_checkpoint(path, recurrent(resumable=True))
    with pytest.raises(RuntimeError, match="resumable=True"):
        sn.sb3.save_checkpoint(path, ours().learn(ROLLOUT))
    with pytest.raises(TypeError, match="save_replay_buffer"):
        sn.sb3.save_checkpoint(path, DQN("MlpPolicy", model.env, buffer_size=9))


@pytest.mark.parametrize(
    ("normalizing", "policy", "message"),
    [
        ({"norm_obs": False}, {}, r"norm_obs in VecNormalize \[True\], but here there is \[False"),
        ({"gamma": 0.5}, {}, "gamma in VecNormalize"),
        ({}, {"optimizer_class": torch.optim.RMSprop}, "the optimiser 'Adam'"),
    ],
)
def test_so_is_another_normaliser_or_optimiser(normalizing, policy, message, tmp_path):
    def make(normalizing, policy):
        envs = VecNormalize(sn.sb3.make_vec(Levels, 2, resumable=True), **normalizing)
        return PPO("MlpPolicy", envs, policy_kwargs=policy, **SETTINGS)

    sn.sb3.save_checkpoint(tmp_path / "run.pt", make({}, {}).learn(ROLLOUT))
    with pytest.raises(ValueError, match=message):
        sn.sb3.load_checkpoint(tmp_path / "run.pt", make(normalizing, policy))


def test_a_state_that_would_leave_out_sb3s_wrappers_is_refused_and_is_no_checkpoint(tmp_path):
    model = theirs(resumable=True).learn(ROLLOUT)
    envs = model.get_env()
    with pytest.raises(TypeError, match=r"only forwards state_dict\(\).*save_checkpoint"):
        envs.state_dict()
    state = envs.unwrapped.state_dict()
    with pytest.raises(TypeError, match=r"envs.unwrapped.load_state_dict\(\)"):
        envs.load_state_dict(state)
    envs.unwrapped.load_state_dict(state)
    torch.save(state, tmp_path / "run.pt")
    with pytest.raises(ValueError, match=r"checkpoint, as save_checkpoint\(\) makes"):
        sn.sb3.load_checkpoint(tmp_path / "run.pt", model)


def test_a_wrapper_that_cannot_be_saved_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"Noisy, because its 'generator'.*get_state"):
        sn.sb3.save_checkpoint(tmp_path / "run.pt", users(Noisy, resumable=True).learn(ROLLOUT))
    assert not list(tmp_path.iterdir())


def test_the_adapter_gives_back_the_last_observations_of_a_users_wrapper():
    class Counted(VectorWrapper):
        def reset(self, **kwargs):
            self.count = 0
            return super().reset(**kwargs)

        def step(self, actions):
            self.count += 1
            observations, *rest = super().step(actions)
            return observations + self.count, *rest

    make = partial(sn.make_vec, Levels, autoreset_mode="SameStep", resumable=True)
    envs, other = (sn.sb3.SB3VecEnv(Counted(make())) for _ in range(2))
    envs.reset()
    observations = envs.step(np.zeros(3, int))[0]
    np.testing.assert_array_equal(other.load_state_dict(envs.state_dict())[0], observations)
