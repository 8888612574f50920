"""Masks that cannot be carried stop only the policies that would use them."""

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import BaseWrapper
from stable_baselines3 import PPO

import supersuit_next as sn


class Flat(BaseWrapper):
    """It drops the masks."""

    def observation_space(self, agent):
        return self.env.observation_space(agent)["observation"]

    def observe(self, agent):
        return self.env.observe(agent)["observation"]


def flat():
    return Flat(tictactoe_v3.env())


def first_free(boards):
    return (~boards.any(axis=3)).reshape(len(boards), 9).argmax(axis=1)


def view(opponent):
    return sn.make_turn_based(flat, 2, autoreset_mode="SameStep").view("player_2", opponent)


def test_a_function_that_takes_no_masks_still_plays():
    games = view(first_free)
    with pytest.warns(UserWarning, match="cannot be checked.*a wrapper drops it"):
        boards, _ = games.reset(seed=0)
    assert np.count_nonzero(games.step(first_free(boards))[0]) == 2 * 3


def test_a_function_that_takes_them_does_not():
    with pytest.raises(sn.VecEnvError, match="a wrapper drops it"):
        view(lambda boards, action_masks=None: first_free(boards)).reset()


def test_a_model_is_refused_with_advice_that_works():
    model = PPO("MlpPolicy", sn.sb3.SB3VecEnv(view(first_free)), policy_kwargs={"net_arch": []})
    with pytest.raises(sn.VecEnvError, match=r"(?s)a wrapper drops it.*model.predict\(obs\)"):
        view(model).reset()
    with pytest.warns(UserWarning, match="cannot be checked"):
        assert view(lambda obs: model.predict(obs)[0]).reset()[0].any()
