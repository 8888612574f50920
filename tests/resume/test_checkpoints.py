"""Stable-Baselines3, saved and resumed between updates, ends with an unbroken run's weights."""

import resource
import tracemalloc
import zipfile
from functools import partial, partialmethod

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

import supersuit_next as sn
from tests.resume.test_vector_env import Levels
from tests.shard.test_real_envs import factory_of
from tests.shard.test_waiting import waits
from tests.toys import Toy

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


def test_a_file_with_a_hard_link_is_not_written_over_either(tmp_path):
    path, model = tmp_path / "run.pt", ours(resumable=True).learn(ROLLOUT)
    sn.sb3.save_checkpoint(path, model)
    (best := tmp_path / "best.pt").hardlink_to(path)
    before = path.read_bytes()
    sn.sb3.save_checkpoint(path, model.learn(ROLLOUT, reset_num_timesteps=False))
    assert best.read_bytes() == before != path.read_bytes()


def test_a_save_that_has_no_room_says_so_and_keeps_the_old_file(tmp_path):
    path, model = tmp_path / "run.pt", replaying().learn(ROLLOUT)
    sn.sb3.save_checkpoint(path, model)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (5000, len(before) - 100):  # it ends in the envelope, or after that
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(sn.VecEnvError, match=r"Cannot write.*too large"):
                sn.sb3.save_checkpoint(path, model)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def six_rows(game):
    options = {"num_copies": 3, "split_agents": True} if game is waits else {"num_copies": 2}
    return sn.sb3.make_vec(game, resumable=True, **options)


def replaying(kind=DQN, game=Levels, **settings):
    settings = {"buffer_size": 60, "learning_starts": 6, "batch_size": 4, "seed": 0} | settings
    small = {"net_arch": [4]}
    return kind("MlpPolicy", six_rows(game), policy_kwargs=small, device="cpu", **settings)


def on_policy(kind=PPO, game=Levels, **settings):
    return kind("MlpPolicy", six_rows(game), seed=0, **settings)


Steered = partial(Levels, action_space=spaces.Box(-1, 1, (2,)))
DRIFT = partial(OrnsteinUhlenbeckActionNoise, np.zeros(2), np.ones(2))
SAVED_IN_A_CALLBACK = {
    "gSDE": partial(on_policy, PPO, Steered, n_steps=4, batch_size=24, n_epochs=1, use_sde=True),
    "rollouts of one step": partial(on_policy, A2C, waits, n_steps=1),
    "DQN": partial(replaying, game=waits, train_freq=1, exploration_fraction=0.9),
    "TD3": lambda: replaying(TD3, Steered, action_noise=DRIFT()),
}


@pytest.mark.parametrize("name", SAVED_IN_A_CALLBACK)
def test_a_callback_can_save_only_between_updates(name, tmp_path):
    make, saved = SAVED_IN_A_CALLBACK[name], []

    class Saver(BaseCallback):
        def save(self, when):
            try:
                if self.num_timesteps == ROLLOUT:
                    sn.sb3.save_checkpoint(tmp_path / "run.pt", self.model)
                    saved.append(when)
            except RuntimeError as error:
                assert "_on_rollout_start" in str(error)
            return True

        _on_rollout_start = partialmethod(save, "start")
        _on_rollout_end = partialmethod(save, "end")
        _on_step = partialmethod(save, "step")

    unbroken = make().learn(2 * ROLLOUT, Saver())
    assert saved == ["start"]
    sn.sb3.load_checkpoint(tmp_path / "run.pt", loaded := make())
    loaded.save(tmp_path / "model.zip")
    assert b"supersuit" not in zipfile.ZipFile(tmp_path / "model.zip").read("data")
    sn.sb3.save_checkpoint(tmp_path / "again.pt", loaded)
    sn.sb3.load_checkpoint(tmp_path / "again.pt", resumed := make())
    assert weights(resumed.learn(ROLLOUT, reset_num_timesteps=False)) == weights(unbroken)


def test_a_rollout_that_a_callback_stopped_is_not_saved(tmp_path):
    model = on_policy(A2C, n_steps=1).learn(ROLLOUT, lambda *_: False)
    with pytest.raises(RuntimeError, match="between two updates"):
        sn.sb3.save_checkpoint(tmp_path / "run.pt", model)


def test_the_optimiser_keeps_the_new_models_settings(tmp_path):
    def make(**optimizer):
        return on_policy(n_steps=4, batch_size=24, policy_kwargs={"optimizer_kwargs": optimizer})

    sn.sb3.save_checkpoint(tmp_path / "run.pt", make().learn(ROLLOUT))
    sn.sb3.load_checkpoint(tmp_path / "run.pt", model := make(weight_decay=0.5))
    assert model.policy.optimizer.param_groups[0]["weight_decay"] == 0.5
    with pytest.raises(ValueError, match="without amsgrad"):
        sn.sb3.load_checkpoint(tmp_path / "run.pt", make(amsgrad=True))


def test_a_replay_buffer_is_stored_as_far_as_it_is_filled_and_is_never_copied(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("supersuit_next.sb3._checkpoint_file._PIECE", 100_000)
    path, first, second = tmp_path / "run.pt", *(replaying(buffer_size=600_000) for _ in range(2))
    sn.sb3.save_checkpoint(path, first.learn(ROLLOUT))
    assert path.stat().st_size < 100_000
    assert torch.load(path, weights_only=True)["version"] == 3
    observations, first.replay_buffer.full = first.replay_buffer.observations, True
    observations[:] = np.random.default_rng(0).random(observations.shape)
    tracemalloc.start()
    sn.sb3.save_checkpoint(path, first)
    sn.sb3.load_checkpoint(path, second)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < observations.nbytes / 2
    np.testing.assert_array_equal(second.replay_buffer.observations, observations)


def test_a_replay_buffer_that_is_damaged_or_does_not_fit_changes_nothing(tmp_path):
    path, saved, model = tmp_path / "run.pt", replaying().learn(ROLLOUT), replaying()
    sn.sb3.save_checkpoint(path, saved)
    with pytest.raises(ValueError, match="the replay buffer's observations"):
        sn.sb3.load_checkpoint(path, replaying(buffer_size=120))
    with pytest.raises(ValueError, match="NStepReplayBuffer"):
        sn.sb3.load_checkpoint(path, replaying(n_steps=2))
    stored, before = saved.replay_buffer.next_observations[:4].tobytes(), weights(model)
    path.write_bytes(path.read_bytes().replace(stored, stored[::-1]))
    with pytest.raises(ValueError, match="damaged"):
        sn.sb3.load_checkpoint(path, model)
    assert weights(model) == before
    assert not model.replay_buffer.observations.any()


def test_a_replay_buffer_that_cannot_be_saved_is_refused(tmp_path):
    class Prioritised(ReplayBuffer):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.tree = []

    model = replaying(game=Toy, replay_buffer_class=Prioritised).learn(ROLLOUT)
    with pytest.raises(
        TypeError, match=r"replay buffer Prioritised, because its 'tree'.*get_state"
    ):
        sn.sb3.save_checkpoint(tmp_path / "run.pt", model)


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
    with pytest.raises(TypeError, match="such as PPO or DQN"):
        sn.sb3.save_checkpoint(path, model.policy)
    model.policy = None
    with pytest.raises(TypeError, match="torch module"):
        sn.sb3.save_checkpoint(path, model)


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
