"""A model plays as it did in training, and a pool or a `FrozenPolicy` keeps it as it was."""

import json
import threading
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import vector as stock
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common import vec_env

import supersuit_next as sn
from supersuit_next._policies.frozen.layers import TRAINED_UNDER
from supersuit_next.sb3 import SB3VecEnv
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from tests.toys import Toy

SMALL = {"n_steps": 4, "batch_size": 4, "n_epochs": 1, "device": "cpu", "seed": 0}
WIDE = spaces.Box(-100, 100, (1,))


class Echo(Toy):
    """Both agents are paid blue's action, so a return shows what blue's policy did."""

    def __init__(self, action_space=WIDE):
        super().__init__(["red_0", "blue_0"], 4, action_space=action_space)

    def step(self, actions):
        observations, rewards, *rest = super().step(dict.fromkeys(actions, 0))
        return observations, dict.fromkeys(rewards, float(np.sum(actions["blue_0"]))), *rest


def rows(**options):
    return sn.make_vec(Echo, autoreset_mode="SameStep", **options)


def ppo(envs, **settings):
    return PPO("MlpPolicy", envs, policy_kwargs={"net_arch": [8]}, **SMALL | settings).learn(8)


def against(opponent, deterministic=True, games=2):
    view = sn.make_teams(Echo).view("red", {"blue": opponent}, deterministic=deterministic)
    return sn.evaluate(view, sn.RandomPolicy(), games, seed=0).returns[:, 0]


def in_training(model, games=2):
    """Blue's returns in a plain loop over the model's own env, with its statistics held still."""
    envs = layer = model.get_env()
    while layer is not None:
        vars(layer).update(training=False)
        if isinstance(layer, NormalizeObservation):
            layer.update_running_mean = False
        inner = (vars(layer).get(name) for name in ("venv", "vector_env", "env"))
        layer = next((each for each in inner if each is not None), None)
    envs.seed(0)
    observations, paid = envs.reset(), []
    for _ in range(4 * games):
        actions = model.predict(observations, deterministic=True)[0]
        observations = envs.step(actions)[0]
        paid.append(actions[1, 0])
    return np.reshape(paid, (games, 4)).sum(axis=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SB3VecEnv(FrameStackObservation(NormalizeObservation(rows()), 2)),
        lambda: vec_env.VecNormalize(vec_env.VecFrameStack(SB3VecEnv(rows(agent_id=True)), 3)),
        lambda: vec_env.VecNormalize(SB3VecEnv(rows()), norm_obs=False),
    ],
    ids=["ours", "sb3's and agent_id", "rewards alone"],
)
def test_a_model_brings_its_preprocessing_and_stays_live_or_is_kept(make):
    model = ppo(make())
    view = sn.make_teams(Echo).view("red", {"blue": model}, deterministic=True)
    pool, frozen = sn.OpponentPool([model]), sn.FrozenPolicy(model, model.get_env())
    expected = in_training(model)
    for opponent in (model, pool, frozen, pool.policies[0]):
        assert_allclose(against(opponent), expected, rtol=1e-4)
    for envs in (rows(), rows(agent_id=True), sn.make_teams(Echo)):
        assert_allclose(sn.evaluate(envs, model, 2, seed=0).returns[:, 0], expected, rtol=1e-4)

    model.set_env(make())
    later = in_training(model.learn(32))
    assert not np.allclose(later, expected, rtol=1e-2)
    assert_allclose(sn.evaluate(view, sn.RandomPolicy(), 2, seed=0).returns[:, 0], later, rtol=1e-4)
    for opponent in (pool, frozen):
        assert_allclose(against(opponent), expected, rtol=1e-4)


def test_a_live_opponent_follows_its_running_means():
    model = ppo(envs := vec_env.VecNormalize(SB3VecEnv(rows())))
    view = sn.make_teams(Echo).view("red", {"blue": model}, deterministic=True)
    envs.obs_rms.mean += 1
    found = sn.evaluate(view, sn.RandomPolicy(), 2, seed=0).returns[:, 0]
    assert_allclose(found, in_training(model), rtol=1e-4)


def test_a_model_from_another_librarys_env_brings_sb3s_wrappers():
    plain = vec_env.DummyVecEnv([partial(gymnasium.make, "Pendulum-v1")])
    model = ppo(envs := vec_env.VecFrameStack(vec_env.VecNormalize(plain), 2))
    envs.venv.training = envs.venv.norm_reward = False
    envs.seed(0)
    observations, expected = envs.reset(), 0
    for _ in range(200):
        observations, rewards, *_ = envs.step(model.predict(observations, deterministic=True)[0])
        expected += rewards[0]
    for policy in (model, sn.OpponentPool([model])):
        result = sn.evaluate(sn.make_vec("Pendulum-v1"), policy, 1, seed=0)
        assert result.returns[0, 0] == pytest.approx(expected, rel=1e-4)


def test_wrappers_given_to_evaluate_must_be_the_innermost_of_the_models_own():
    normal = NormalizeObservation(rows())
    model = ppo(SB3VecEnv(normal))
    stacked = ppo(SB3VecEnv(FrameStackObservation(normal, 2)))
    testing = NormalizeObservation(rows())
    with pytest.raises(ValueError, match=r"other statistics.*envs\.unwrapped"):
        sn.evaluate(testing, model)
    testing.obs_rms = normal.obs_rms
    for each in (model, stacked):
        expected = in_training(each)
        for envs in (testing, testing.unwrapped):
            assert_allclose(sn.evaluate(envs, each, 2, seed=0).returns[:, 0], expected, rtol=1e-4)
    for other in (vec_env.VecNormalize(SB3VecEnv(rows())), FrameStackObservation(rows(), 2)):
        with pytest.raises(ValueError, match=r"trained under NormalizeObservation, but.*unwrapped"):
            sn.evaluate(other, model)
    with pytest.raises(ValueError, match=r"NormalizeObservation, which envs lacks.*get_env"):
        sn.FrozenPolicy(model, rows())


def test_preprocessing_that_cannot_be_brought_is_refused():
    class Own(vec_env.VecMonitor):
        pass

    changed = SB3VecEnv(stock.TransformAction(rows(), lambda x: x / 2))
    for envs, message in (
        (changed, "cannot carry .*TransformAction"),
        (Own(SB3VecEnv(rows())), "cannot tell what Own"),
    ):
        model = ppo(envs)
        for use in (against, lambda model: sn.OpponentPool([model])):
            with pytest.raises(TypeError, match=rf"(?s){message}.*was trained on"):
                use(model)
    Own.adds_preprocessing = False
    for opponent in (model, sn.OpponentPool([model])):
        assert_allclose(against(opponent), in_training(model), rtol=1e-4)


def test_a_model_that_was_loaded_without_its_statistics_is_refused(tmp_path):
    model = ppo(envs := vec_env.VecNormalize(SB3VecEnv(rows())))
    model.save(path := tmp_path / "model")
    envs.save(tmp_path / "statistics")
    sn.FrozenPolicy(model, envs).save(tmp_path / "steps")
    loaded, expected = PPO.load(path), in_training(model)
    for opponent in (loaded, sn.OpponentPool([loaded])):
        with pytest.raises(ValueError, match=r"under VecNormalize.*env=VecNormalize\.load"):
            against(opponent)
    again = vec_env.VecNormalize.load(tmp_path / "statistics", SB3VecEnv(rows()))
    for cured in (PPO.load(path, env=again), sn.FrozenPolicy.load(tmp_path / "steps", loaded)):
        assert_allclose(against(cured), expected, rtol=1e-4)
    assert not np.allclose(against(loaded.policy), expected)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: vec_env.VecNormalize(SB3VecEnv(rows())), "VecNormalize"),
        (lambda: SB3VecEnv(NormalizeObservation(rows())), "NormalizeObservation"),
    ],
)
def test_any_saved_model_remembers_that_it_needs_preprocessing(make, name, tmp_path):
    model = SAC("MlpPolicy", make(), buffer_size=8, policy_kwargs={"net_arch": [8]}).learn(8)
    model.save(path := tmp_path / "model")
    assert name in json.loads(ZipFile(path.with_suffix(".zip")).read("data"))[TRAINED_UNDER]
    loaded = SAC.load(path)
    for use in (against, lambda x: against(sn.OpponentPool([x])), partial(sn.evaluate, rows())):
        with pytest.raises(ValueError, match=rf"under {name}, but now has no env"):
            use(loaded)
    expected = in_training(model)
    assert_allclose(against(SAC.load(path, env=model.get_env())), expected, rtol=1e-4)
    assert_allclose(sn.evaluate(model.get_env(), loaded, 2, seed=0).returns[:, 0], expected, 1e-4)


def test_a_stored_model_still_names_its_preprocessing():
    path = Path(__file__).parent / "stored" / "model_v1.zip"  # never write it anew
    with ZipFile(path) as file:
        names = json.loads(file.read("data"))["supersuit_next_trained_under"]
    assert names == ["NormalizeObservation"]
    with pytest.raises(ValueError, match="under NormalizeObservation, but now has no env"):
        against(PPO.load(path))


def test_a_model_that_is_given_a_bare_env_is_refused_until_it_has_learned_there():
    model = ppo(vec_env.VecNormalize(SB3VecEnv(rows())))
    model.set_env(SB3VecEnv(rows()))
    for use in (against, lambda x: sn.OpponentPool([x])):
        with pytest.raises(ValueError, match="under VecNormalize, but now has no env with that"):
            use(model)
    assert_allclose(against(model.learn(8)), in_training(model), rtol=1e-4)


def test_a_loaded_model_whose_rewards_alone_were_normalised_plays(tmp_path):
    model = ppo(vec_env.VecNormalize(SB3VecEnv(rows()), norm_obs=False))
    model.save(tmp_path / "model")
    assert_allclose(against(PPO.load(tmp_path / "model")), in_training(model), rtol=1e-4)


def test_a_wrapper_of_ones_own_that_returns_its_observations_needs_no_vouching():
    class ActionCost(sn.wrappers.MultiAgentVecWrapper):
        def _after_step(self, result, change):
            return result[0], result[1] - 0.01 * change.acted, *result[2:]

    model = ppo(SB3VecEnv(ActionCost(rows())))
    for opponent in (model, sn.OpponentPool([model]), sn.FrozenPolicy(model, model.get_env())):
        assert_allclose(against(opponent), in_training(model), rtol=1e-4)


def test_a_wrapper_that_changed_observations_in_training_is_known_before_it_has_stepped(tmp_path):
    class Halves(sn.wrappers.MultiAgentVecWrapper):
        def _after_step(self, result, change):
            return result[0] / 2, *result[1:]

    def load():
        return PPO.load(path, env=SB3VecEnv(Halves(rows())))

    (model := ppo(SB3VecEnv(Halves(rows())))).save(path := tmp_path / "model")
    for use in (against, lambda x: sn.OpponentPool([x]), lambda x: sn.FrozenPolicy(x, x.get_env())):
        for each in (model, load()):
            with pytest.raises(TypeError, match="cannot tell what Halves"):
                use(each)
    with pytest.raises(ValueError, match="under Halves, but now has no env"):
        against(PPO.load(path))
    models = (model, load(), PPO.load(path))
    returns = [sn.evaluate(Halves(rows()), each, 2, seed=0).returns for each in models]
    assert_allclose(returns[1:], returns[:2])


def test_a_wrapper_that_changes_only_later_observations_is_noted_too(tmp_path):
    class Later(sn.wrappers.MultiAgentVecWrapper):
        steps = 0

        def _after_step(self, result, change):
            self.steps += 1
            return (result[0] / 2, *result[1:]) if self.steps > 1 else result

    ppo(SB3VecEnv(Later(rows()))).save(tmp_path / "model")
    with pytest.raises(ValueError, match="under Later, but now has no env"):
        against(PPO.load(tmp_path / "model"))


def test_a_copy_has_no_env_or_buffer_and_draws_nothing(tmp_path):
    envs = sn.sb3.make_vec(partial(Echo, spaces.Discrete(3)))
    model = DQN("MlpPolicy", envs, buffer_size=20, learning_starts=2).learn(8)
    before = torch.get_rng_state(), np.random.get_state()[1]
    (kept,) = sn.OpponentPool([model]).policies
    assert torch.equal(before[0], torch.get_rng_state())
    assert_array_equal(before[1], np.random.get_state()[1])
    assert kept.env is kept.replay_buffer is None and model.replay_buffer.size()
    assert kept.q_net is kept.policy.q_net is not model.q_net
    kept.save(tmp_path / "kept")
    assert torch.equal(DQN.load(tmp_path / "kept").q_net.q_net[0].bias, model.q_net.q_net[0].bias)


def test_a_model_of_ones_own_is_copied_without_its_envs_and_handles():
    class Table:
        def __init__(self):
            self.move, self.lock, self.envs = np.ones(1), threading.Lock(), rows(agent_id=True)

        def predict(self, observations):
            return np.tile(self.move, (len(observations), 1)), None

    pool = sn.OpponentPool([table := Table()])
    table.move += 1
    assert (against(pool).tolist(), against(table).tolist()) == ([4, 4], [8, 8])
    assert (pool.policies[0].lock, pool.policies[0].envs) == (table.lock, table.envs)


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_gsde_noise_follows_the_game_and_spares_the_learners(kind):
    settings = SMALL if kind is PPO else {"buffer_size": 8, "seed": 0}
    model = kind("MlpPolicy", SB3VecEnv(rows()), use_sde=True, **settings).learn(8)
    noise = (model.policy if kind is PPO else model.actor).action_dist
    before = noise.exploration_matrices
    returns = against(model, deterministic=False, games=6)
    assert len(set((returns - against(model, games=6)).round(4))) == 6
    assert noise.exploration_matrices is before
    assert_array_equal(against(sn.OpponentPool([model]), deterministic=False, games=6), returns)


def test_gsde_noise_has_the_models_spread_and_period():
    model = ppo(SB3VecEnv(rows()), use_sde=True, sde_sample_freq=2)
    frozen, seen = sn.FrozenPolicy(model, model.get_env()), rows().reset(seed=0)[0][1]
    np.random.seed(0)
    moves = np.ravel(
        [frozen.act({"blue_0": seen}, deterministic=False)["blue_0"] for _ in range(400)]
    )
    assert_array_equal(moves[0::2], moves[1::2])
    expected = model.policy.get_distribution(torch.as_tensor(seen[None])).distribution
    assert moves.std() == pytest.approx(expected.stddev.item(), rel=0.2)
