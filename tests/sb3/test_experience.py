"""What SB3's models and wrappers take from rows with padding, held to the game's own diary."""

import base64
import inspect
import io
import json
import pickle
import zipfile
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import supersuit_next as sn
from tests.sb3.relay import relay
from tests.toys import Toy

pytestmark = pytest.mark.filterwarnings("ignore:.*(overwritten|mini-batch)")

GAMMA, LAMBDA = 0.9, 0.8
one_dies = partial(Toy, agents=2, length=6, lives={"agent_1": (0, 2)})


def make(algorithm, envs, **settings):
    """A tiny model."""
    nested = isinstance(envs.observation_space, spaces.Dict)
    policy, network = "MultiInput" if nested else "Mlp", {"net_arch": [4]}
    if algorithm is RecurrentPPO:
        policy, network = f"{policy}Lstm", network | {"lstm_hidden_size": 4}
    if algorithm in (PPO, MaskablePPO, RecurrentPPO):
        settings = {"n_steps": 4, "batch_size": 6, "n_epochs": 1} | settings
    elif algorithm is not A2C:
        small = {"buffer_size": 600, "learning_starts": 0, "batch_size": 4, "train_freq": 10}
        settings = small | settings
    shared = {"policy_kwargs": network, "gamma": GAMMA, "seed": 0, "device": "cpu"}
    return algorithm(f"{policy}Policy", envs, **shared, **settings)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()


def seen_in(observations):
    return np.asarray(observations["seen"] if isinstance(observations, dict) else observations)


@torch.no_grad()
def value_after(model, history):
    """The value of the last of these observations, which one agent has had since its birth."""
    seen = torch.as_tensor(np.array(history))
    if isinstance(model.observation_space, spaces.Dict):
        seen = {"seen": seen, "one": torch.ones(len(seen), 1)}
    memory = (tuple(torch.zeros(2, 1, 1, 4)), torch.zeros(len(history)))
    return model.policy.predict_values(seen, *memory * isinstance(model, RecurrentPPO))[-1].item()


def watch_updates(model):
    """A list that gets, for each update, a dict of the samples that it was given."""
    updates, train = [], model.train

    def watched():
        samples = []
        for batch in model.rollout_buffer.get(5):
            memory = (batch.lstm_states, batch.episode_starts) if hasattr(batch, "mask") else ()
            values = model.policy.evaluate_actions(batch.observations, batch.actions[:, 0], *memory)
            parts = seen_in(batch.observations)[:, 0], batch.actions[:, 0], values[0][:, 0].detach()
            rows = np.stack([*parts, batch.old_values, batch.advantages, batch.returns], axis=1)
            samples += rows[np.asarray(getattr(batch, "mask", np.ones(len(rows)))) > 0].tolist()
        updates.append({key: rest for key, *rest in samples})
        assert len(updates[-1]) == len(samples) or len(samples) == 2
        train()

    model.train = watched
    return updates


@pytest.mark.parametrize(
    ("algorithm", "game", "settings"),
    [
        (PPO, {"waits": False}, {}),
        (PPO, {"options": {"done_signal": "sticky"}}, {}),
        (PPO, {"nested": True, "crashes": True}, {}),
        (A2C, {"copies": 1}, {"n_steps": 1, "normalize_advantage": True}),
        (MaskablePPO, {}, {}),
        (MaskablePPO, {"nested": True}, {}),
        (RecurrentPPO, {"crashes": True}, {}),
        (RecurrentPPO, {"nested": True, "copies": 1}, {"n_steps": 12}),
    ],
)
def test_an_update_gets_each_whole_transition_once_with_its_advantage(algorithm, game, settings):
    envs, diary = relay(**game)
    model = make(algorithm, envs, learning_rate=0, gae_lambda=LAMBDA, **settings)
    updates = watch_updates(model)
    model.learn(24 * envs.num_envs)
    model.learn(12 * envs.num_envs, reset_num_timesteps=False)
    model.learn(12 * envs.num_envs)  # which drops what was open

    assert Counter(key for update in updates for key in update) == Counter(list(diary.whole()))
    for update in updates:
        for key, (action, value, old_value, advantage, target) in update.items():
            choice, expected, weight = diary[key], 0, 1
            assert action == choice.action
            assert [value, old_value] == pytest.approx(
                [value_after(model, choice.so_far)] * 2, abs=1e-5
            )
            while choice and float(choice.seen[0]) in update:
                later = value_after(model, [*choice.so_far, choice.next_seen])
                later *= GAMMA * (choice.ending != "terminated")
                expected += weight * (choice.paid + later - value_after(model, choice.so_far))
                choice, weight = choice.following, weight * GAMMA * LAMBDA
            assert [advantage, target] == pytest.approx([expected, expected + value], abs=1e-4)
    assert {choice.ending for choice in diary.values()} == {None, "terminated", "truncated"}
    assert (max(choice.steps for choice in diary.values()) > 2) == game.get("waits", True)
    assert diary.has_crash == game.get("crashes", False)
    assert weights(model).isfinite().all()


def test_ppo_spends_no_update_on_padding():
    model = make(PPO, sn.sb3.make_vec(one_dies, 3), n_steps=6).learn(36)
    (updates,) = {int(each["step"]) for each in model.policy.optimizer.state.values()}
    assert updates == 3 * (6 + 2) / 6
    assert len(model.rollout_buffer.returns) == 3 * (6 + 2)  # for explained_variance


@pytest.mark.parametrize(
    ("algorithm", "game", "settings"),
    [
        (DQN, {"waits": False}, {}),
        (DQN, {"nested": True, "options": {"done_signal": "sticky"}}, {}),
        (DQN, {"crashes": True}, {"n_steps": 3}),
        (DQN, {}, {"n_steps": 3, "buffer_size": 100}),
        (DQN, {}, {"buffer_size": 6}),
        (
            DQN,
            {},
            {
                "optimize_memory_usage": True,
                "buffer_size": 100,
                "replay_buffer_kwargs": {"handle_timeout_termination": False},
            },
        ),
        (QRDQN, {"crashes": True}, {}),
        (SAC, {"continuous": True}, {}),
        (TD3, {"continuous": True}, {"n_steps": 2}),
    ],
)
def test_replay_gives_only_whole_transitions(algorithm, game, settings, tmp_path):
    envs, diary = relay(**game)
    model = make(algorithm, envs, **settings)
    before = weights(model)
    model.learn(40 * envs.num_envs).save_replay_buffer(tmp_path / "replay.pkl")
    assert weights(model).isfinite().all() and not torch.equal(weights(model), before)
    assert diary.has_crash == game.get("crashes", False)
    replayed = check_samples(model.replay_buffer.sample(3000), diary, settings)
    assert replayed == set(diary.whole()) or "buffer_size" in settings

    saved = WithoutUs(io.BytesIO((tmp_path / "replay.pkl").read_bytes())).load()
    batch = inspect.unwrap(type(saved).sample)(saved, 3000)  # SB3's own
    assert check_samples(batch, diary, settings, may_stop_short=True) == replayed
    assert saved.observation_space == envs.observation_space
    assert saved.rewards.shape == model.replay_buffer.rewards.shape


def check_samples(batch, diary, settings, may_stop_short=False):
    """Hold each to the diary, and return their keys."""
    whole = diary.whole()
    discounts = torch.full((3000, 1), GAMMA) if batch[-1] is None or len(batch) < 6 else batch[-1]
    seen = seen_in(batch.observations)[:, :1], seen_in(batch.next_observations)
    samples = np.unique(
        np.hstack([*seen, batch.actions, batch.rewards, batch.dones, discounts]), axis=0
    )
    for key, *sample in samples.tolist():
        chain, steps = [whole[key]], settings.get("n_steps", 1)
        if may_stop_short:
            steps = min(steps, round(np.log(sample[-1]) / np.log(GAMMA)))
        while len(chain) < steps and chain[-1].following:
            chain.append(chain[-1].following)
        last, paid = chain[-1], sum(each.paid * GAMMA**n for n, each in enumerate(chain))
        is_over = last.ending if "replay_buffer_kwargs" in settings else last.ending == "terminated"
        if is_over and "optimize_memory_usage" in settings:  # SB3 keeps no last observation
            sample[:2] = last.next_seen
        expected = [
            *last.next_seen,
            chain[0].action.item(),
            paid,
            int(bool(is_over)),
            GAMMA ** len(chain),
        ]
        assert sample == pytest.approx(expected, abs=1e-5)
    assert np.isclose(samples[:, -1], GAMMA ** settings.get("n_steps", 1)).any()
    return set(samples[:, 0].tolist())


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_does_not_train_until_it_has_a_real_transition(algorithm):
    def red_view():
        game = partial(Toy, agents=["red_0", "blue_0"], length=30, lives={"red_0": (25, None)})
        teams = sn.make_teams(game, 2, autoreset_mode="SameStep")
        return sn.sb3.SB3VecEnv(teams.view("red", {"blue": sn.RandomPolicy()}))

    model = make(algorithm, red_view())
    before = weights(model)
    assert torch.equal(weights(model.learn(40)), before) and model.num_timesteps == 40
    assert not torch.equal(weights(model.learn(20, reset_num_timesteps=False)), before)


def test_supersuits_names_leave_padding_out_but_keep_black_deaths_zeros():
    def real_steps(env):
        one = sn.pettingzoo_env_to_vec_env_v1(env)
        envs = sn.concat_vec_envs_v1(one, 1, base_class="stable_baselines3")
        return len(make(PPO, envs, n_steps=6).learn(12).rollout_buffer.returns)

    assert real_steps(one_dies()) == 6 + 2
    assert real_steps(sn.black_death_v3(one_dies())) == 6 + 6


def play(envs, steps=60):
    first = envs.reset()
    return first, [envs.step(np.zeros(envs.num_envs, int)) for _ in range(steps)]


GAMES = [
    {"waits": False},
    {"nested": True, "crashes": True},
    {"options": {"done_signal": "sticky"}},
]


@pytest.mark.parametrize("game", GAMES)
def test_vec_normalize_averages_what_agents_saw_and_their_own_returns(game):
    inner, diary = relay(**game)
    play(envs := VecNormalize(inner, gamma=GAMMA))
    seen = envs.obs_rms["seen"] if game.get("nested") else envs.obs_rms
    assert seen.mean == pytest.approx(np.mean([x.seen for x in diary.values()], axis=0), rel=1e-4)
    returns = [
        np.polyval([each.paid for each in choice.life[: len(choice.so_far)]], GAMMA)
        for choice in diary.whole().values()
    ]
    found = [envs.ret_rms.count, envs.ret_rms.mean, envs.ret_rms.var]
    assert found == pytest.approx([len(returns), np.mean(returns), np.var(returns)], rel=1e-4)
    assert envs.training and envs.venv is inner


@pytest.mark.parametrize("game", GAMES)
def test_vec_monitor_reports_whole_episodes_without_padding(game):
    inner, diary = relay(**game)
    _, steps = play(envs := VecMonitor(inner))
    episodes = [info["episode"] for *_, infos in steps for info in infos if "episode" in info]
    assert sorted((x["r"], x["l"]) for x in episodes) == sorted(x[1:] for x in diary.episodes())
    assert envs.episode_count == len(episodes) > 10


@pytest.mark.parametrize("game", GAMES)
def test_vec_frame_stack_holds_the_observations_of_one_life(game):
    inner, diary = relay(**game)
    envs = VecFrameStack(inner, 3)
    stacks = list(seen_in(envs.reset()).copy()[[x["agent_mask"] for x in inner.reset_infos]])
    for _ in range(60):
        observations, _, _, infos = envs.step(np.zeros(envs.num_envs, int))
        stacks += list(seen_in(observations)[[info["agent_mask"] for info in infos]])
        endings = {float(x.next_seen[0]): x for x in diary.values() if x.ending}
        last = [seen_in(x["terminal_observation"]) for x in infos if "terminal_observation" in x]
        stacks += [stack for stack in last if float(stack[-2]) in endings]
    assert len(stacks) == len(diary) + len(endings)
    for stack in stacks:
        ending = endings.get(key := float(stack[-2]))
        history = [*ending.so_far, ending.next_seen] if ending else diary[key].so_far
        assert stack.tolist() == np.concatenate([np.zeros(4), *history])[-6:].tolist()


class Disguised(VecEnvWrapper):
    """Passes everything on, but is not seen to be over our adapter."""

    def __init__(self, inner):
        self.inner = inner
        VecEnv.__init__(self, inner.num_envs, inner.observation_space, inner.action_space)
        self.class_attributes = {}

    venv = property(lambda self: Hidden(self.inner))

    def reset(self):
        return self.inner.reset()

    def step_wait(self):
        return self.inner.step_wait()


class Hidden:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, DQN])
def test_without_padding_a_model_learns_what_it_does_on_any_other_env(algorithm):
    def learned(game, disguise):
        envs = VecMonitor(disguise(sn.sb3.make_vec(game, 2)))
        envs = VecNormalize(VecFrameStack(envs, 2))
        return weights(make(algorithm, envs).learn(80))

    assert torch.equal(learned(Toy, Disguised), learned(Toy, lambda same: same))
    assert not torch.equal(learned(one_dies, Disguised), learned(one_dies, lambda same: same))


class WithoutUs(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("supersuit_next")
        return super().find_class(module, name)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_what_sb3_saves_loads_without_this_library(algorithm, tmp_path):
    model = make(algorithm, VecNormalize(relay()[0])).learn(120)
    model.save(tmp_path / "model.zip", include=["rollout_buffer", "replay_buffer"])
    model.get_env().save(tmp_path / "normalize.pkl")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        fields = [x for x in json.loads(archive.read("data")).values() if isinstance(x, dict)]
    pickles = [base64.b64decode(x[":serialized:"]) for x in fields if ":serialized:" in x]
    pickles.append((tmp_path / "normalize.pkl").read_bytes())
    loaded = [WithoutUs(io.BytesIO(each)).load() for each in pickles]
    assert any(isinstance(each, ReplayBuffer | RolloutBuffer) for each in loaded)


def test_a_loaded_replay_buffer_goes_on_without_padding(tmp_path):
    envs, diary = relay()
    make(DQN, envs).learn(120).save_replay_buffer(tmp_path / "replay.pkl")
    later, later_diary = relay(waits=False)
    model = make(DQN, later)
    model.load_replay_buffer(tmp_path / "replay.pkl")
    sampled = model.learn(60).replay_buffer.sample(3000).observations[:, 0]
    assert set(sampled.tolist()) == set(diary.whole()) | set(later_diary.whole())


def test_steps_from_elsewhere_are_all_replayed():
    envs, diary = relay()
    model = make(DQN, envs).learn(120)
    seen, nothing = np.full((6, 2), 77), np.zeros(6)
    model.replay_buffer.add(seen, seen, nothing, nothing, nothing, [{}] * 6)
    later, later_diary = relay(waits=False)
    model.set_env(Disguised(later))
    sampled = model.learn(60).replay_buffer.sample(3000).observations[:, 0]
    assert set(sampled.tolist()) >= {77, *diary.whole(), *later_diary.whole()}


class OwnRollouts(RolloutBuffer):
    pass


class OwnReplay(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("algorithm", "buffer"),
    [(PPO, {"rollout_buffer_class": OwnRollouts}), (DQN, {"replay_buffer_class": OwnReplay})],
)
def test_an_unknown_buffer_is_refused_at_the_first_padding(algorithm, buffer):
    model = make(algorithm, sn.sb3.make_vec(one_dies), **buffer)
    with pytest.raises(sn.VecEnvError, match=r'Own.*finish="together"'):
        model.learn(40)
    assert model.num_timesteps == 4
    cured = make(algorithm, sn.sb3.make_vec(one_dies, finish="together"), **buffer)
    assert cured.learn(40).num_timesteps == 40


def test_vec_normalize_leaves_the_vector_envs_space_alone():
    space = spaces.Dict(image=spaces.Box(0, 255, (8, 8, 3), np.uint8))
    envs = VecNormalize(sn.sb3.make_vec(partial(Toy, observation_space=space)))
    assert envs.observation_space["image"].dtype == np.float32
    assert envs.vector_env.single_observation_space["image"].dtype == np.uint8
