"""Stable-Baselines3's models and wrappers, on real envs."""

import warnings
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_tag_v4
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.classic import connect_four_v3
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common import vec_env

import supersuit_next as sn
from supersuit_next.sb3 import SB3VecEnv
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from tests.policies.frozen.helpers import Hasher, play_parallel, play_turns
from tests.toys import Toy

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "device": "cpu", "seed": 0}
TRAINING = {"autoreset_mode": "SameStep", "reseed_episodes": True}
tag = partial(simple_tag_v4.parallel_env, max_cycles=6)


class Spy:
    """Plays as a model does, and keeps the set of all the observations and memories of its rows."""

    def __init__(self, model):
        self.model, self.seen = model, []

    def predict(self, observations, state, episode_start, deterministic, agent_mask):
        actions, state = self.model.predict(observations, state, episode_start, deterministic)
        self.seen += [(observations[row], state[0][:, row]) for row in np.flatnonzero(agent_mask)]
        return actions, state


def test_a_recurrent_model_on_simple_tag():
    rows = sn.make_vec(tag, pad=True, agent_id=True, **TRAINING)
    envs = vec_env.VecNormalize(SB3VecEnv(FrameStackObservation(rows, 2)), clip_obs=1.5)
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 8}, **SMALL)
    spy = Spy(model.learn(64))
    expected = sn.evaluate(envs, spy, 2, seed=0)
    frozen = sn.FrozenPolicy(Spy(model), model.get_env())
    found = frozen.policy
    assert_allclose(play_parallel(tag(), frozen, expected.seeds), expected.returns, atol=1e-5)
    assert len(found.seen) == 2 * 6 * 4
    for (observation, memory), (wanted, remembered) in zip(found.seen, spy.seen, strict=True):
        assert_array_equal(observation, wanted)
        assert_allclose(memory, remembered, atol=1e-6)

    pool = sn.OpponentPool([sn.FrozenPolicy(model, envs)])
    view = sn.make_teams(tag, **TRAINING).view("agent", {"adversary": pool}, deterministic=True)
    found.seen.clear()
    sn.evaluate(view, frozen, 2, seed=0)
    assert_array_equal([x[0] for x in found.seen], [x[0] for x in spy.seen[3::4]])


def test_a_maskable_model_on_connect_four():
    make = partial(sn.make_turn_based, connect_four_v3.env, 2, **TRAINING)
    first_legal = sn.FrozenPolicy(lambda _, action_masks: action_masks.argmax(axis=1), make())
    view = make(agent_id=True).view("player_1", first_legal)
    envs = SB3VecEnv(FrameStackObservation(NormalizeObservation(view), 2))
    model = MaskablePPO("MultiInputPolicy", envs, **SMALL).learn(32)
    expected, frozen = sn.evaluate(envs, model, 2, seed=0), sn.FrozenPolicy(model, envs)
    view = make().view("player_0", frozen, deterministic=True)
    assert_array_equal(sn.evaluate(view, first_legal, 2, seed=0).returns, -expected.returns)
    env = connect_four_v3.env()
    players = {"player_0": first_legal, "player_1": frozen}
    assert play_turns(env, players, expected.seeds[:1])[0][1] == expected.returns[0, 0]
    assert env.unwrapped.board.count(2) == expected.lengths[0]

    observation = {
        "player_1": env.observe("player_0") | {"action_mask": np.int8([0, 1, 1] + [0] * 4)}
    }
    assert {int(frozen.act(observation, deterministic=False)["player_1"]) for _ in range(20)} == {
        1,
        2,
    }


IMAGE = spaces.Box(0, 255, (5, 4, 3), np.uint8)


@pytest.mark.parametrize("space", [IMAGE, spaces.Dict(image=IMAGE, near=spaces.Box(1, 2, (2,)))])
@pytest.mark.parametrize("norm_obs", [True, False])
def test_sb3s_own_wrappers_are_carried(space, norm_obs, tmp_path):
    factory = partial(Toy, observation_space=space)
    keys = ["near"] if isinstance(space, spaces.Dict) else None
    envs = vec_env.VecTransposeImage(
        vec_env.VecMonitor(SB3VecEnv(sn.make_vec(factory, **TRAINING)))
    )
    envs = vec_env.VecNormalize(envs, norm_obs=norm_obs, clip_obs=0.7, norm_obs_keys=keys)
    envs.reset()
    envs.step(np.zeros(3, int))
    expected = sn.evaluate(envs, policy := Hasher(sn.make_vec(factory)), 2, seed=0)
    with warnings.catch_warnings(action="error"):
        sn.FrozenPolicy(policy, envs).save(tmp_path / "a.json")
    frozen = sn.FrozenPolicy.load(tmp_path / "a.json", policy)
    assert_allclose(play_parallel(factory(), frozen, expected.seeds), expected.returns, rtol=1e-5)


@pytest.mark.parametrize("order", [None, "first"])
@pytest.mark.parametrize("space", [IMAGE, spaces.Dict(image=IMAGE, near=spaces.Box(1, 2, (2,)))])
def test_sb3s_frame_stack_is_carried_through_births_and_deaths(space, order, tmp_path):
    factory = partial(Toy, lives="random", observation_space=space)
    envs = adapter = SB3VecEnv(sn.make_vec(factory, **TRAINING))
    if isinstance(space, spaces.Dict):  # whose padding is then far from zero
        envs = vec_env.VecNormalize(adapter, training=False, norm_obs_keys=["near"])
        envs.obs_rms["near"].mean += 3
    envs = vec_env.VecFrameStack(envs, 3, order)
    policy, plain, seen = Hasher(sn.make_vec(factory)), factory(), envs.reset()
    sn.FrozenPolicy(policy, envs).save(tmp_path / "a.json")
    frozen, rows = sn.FrozenPolicy.load(tmp_path / "a.json", policy), adapter.vector_env
    padding = 0
    for _ in range(40):
        if rows.game_began[0]:
            observations = plain.reset(seed=rows.seeds[0])[0]
            frozen.reset()
        actions = frozen.act({agent: observations[agent] for agent in plain.agents})
        expected = policy(seen)
        assert actions == {a: expected[plain.possible_agents.index(a)] for a in plain.agents}
        padding += 3 - len(actions)
        observations, seen = plain.step(actions)[0], envs.step(expected)[0]
    assert padding > 5
