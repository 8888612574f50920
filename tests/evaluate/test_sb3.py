"""`evaluate` takes Stable-Baselines3's models, our adapter, and the wrappers that it can follow."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env

import supersuit_next as sn
from tests.evaluate.test_evaluate import assert_games, plain_games, policy
from tests.reference import first_seeds
from tests.wrappers.loops import RAGGED


def test_a_model_on_its_own_normalised_env():
    adapter = sn.sb3.make_vec(RAGGED, 2)
    envs = vec_env.VecNormalize(adapter)
    model = PPO("MlpPolicy", envs, n_steps=8, batch_size=48, n_epochs=1, seed=0).learn(48)
    count = envs.obs_rms.count
    result = sn.evaluate(model.get_env(), model, 5, seed=1)
    expected = plain_games(
        RAGGED,
        first_seeds(1, 2),
        5,
        see=lambda history: envs.normalize_obs(history[-1]),
        choose=lambda batch: model.predict(batch, deterministic=True)[0],
    )
    assert_games(result, expected)
    assert envs.obs_rms.count == count
    model.learn(48)
    assert envs.obs_rms.count > count


def test_images_are_transposed_and_other_wrappers_are_refused():
    factory = partial(RAGGED, observation_space=spaces.Box(0, 255, (4, 4, 3), np.uint8))
    adapter = sn.sb3.make_vec(factory, 2)
    result = sn.evaluate(vec_env.VecTransposeImage(adapter), lambda b: policy(b[:, 0]), 4, seed=0)
    seeds = first_seeds(0, 2)
    assert_games(result, plain_games(factory, seeds, 4, lambda history: history[-1][..., 0]))
    with pytest.raises(sn.VecEnvError, match=r"VecFrameStack.*sn\.wrappers"):
        sn.evaluate(vec_env.VecFrameStack(adapter, 2), policy)


def test_a_recurrent_models_memory_is_that_of_each_agents_own_life():
    envs = sn.sb3.make_vec(RAGGED, 2)
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 8}, seed=0)

    def remember(histories):
        state = None
        for observation in histories[0]:
            action, state = model.predict(observation, state, deterministic=True)
        return [action]

    result = sn.evaluate(envs, model, 5, seed=0)
    assert_games(result, plain_games(RAGGED, first_seeds(0, 2), 5, list, remember))


def test_a_maskable_model_takes_only_legal_actions():
    factory = partial(RAGGED, info=lambda *_: {"action_mask": np.int8([0, 0, 1, 0])})
    envs = sn.sb3.make_vec(factory, 2)
    result = sn.evaluate(envs, MaskablePPO("MlpPolicy", envs), 4, seed=0, deterministic=False)
    assert_games(result, plain_games(factory, first_seeds(0, 2), 4, choose=lambda _: [2]))


@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
def test_what_supersuits_names_make_unless_its_own_step_would_be_skipped(base_class):
    envs = sn.concat_vec_envs_v1(sn.pettingzoo_env_to_vec_env_v1(RAGGED()), 2, 0, base_class)
    assert_games(
        sn.evaluate(envs, policy, 4, seed=[1, 2]), plain_games(RAGGED, [1, 2], 4, once=True)
    )
    envs.step = lambda actions: None
    with pytest.raises(sn.VecEnvError, match=r"would skip that step\(\)"):
        sn.evaluate(envs, policy)
