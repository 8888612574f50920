"""The advice in an error or a warning works from the call that gave it.

A case is the words of the advice, a call that gets it, and that call again with each cure.
"""

import threading
import warnings
from functools import partial

import gymnasium
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import VecEnv

import supersuit_next as sn
from supersuit_next import wrappers
from tests.compat.script_envs import Short

ONE = Short()
RANDOM = sn.RandomPolicy(seed=0)
RECORD = wrappers.RecordEpisodeStatistics
BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict(x=BOX)
FLAT = partial(sn.observation_lambda_v0, change_observation_fn=lambda obs, space: obs["x"])


class Cases(list):
    """Call it once for each case."""

    def __call__(self, words, call, *cures):
        self.append(pytest.param(words, call, cures, id=words))

    def as_test(self):
        @pytest.mark.parametrize(("words", "call", "cures"), self)
        def test_the_advice_works(words, call, cures):
            with warnings.catch_warnings():
                warnings.filterwarnings(
                    "error", category=UserWarning, module="supersuit_next|tests"
                )
                with pytest.raises((sn.VecEnvError, UserWarning)) as caught:
                    play(call)
                notes = getattr(caught.value, "__notes__", ())
                assert words in " ".join([str(caught.value), *notes])
                assert cures
                for cure in cures:
                    play(cure)

        return test_the_advice_works


def actions_for(envs):
    if isinstance(getattr(envs, "unwrapped", None), sn.TeamsVecEnv):
        return envs.action_space.sample()
    row = envs.action_space if isinstance(envs, VecEnv) else envs.single_action_space
    if isinstance(envs, sn.TurnBasedVecEnv | sn.SeatView):
        return envs.action_masks().argmax(axis=1)
    return batch_space(row, envs.num_envs).sample()


def play(call):
    """Make the call. If it gives a vector env, play past the end of a game or two."""
    envs = call()
    kinds = VectorEnv, VecEnv, sn.TeamsVecEnv, wrappers.TeamsWrapper, sn.TurnBasedVecEnv
    if isinstance(envs, kinds):
        try:
            envs.reset()
            for _ in range(9):
                envs.step(actions_for(envs))
        finally:
            envs.close()


def old(env, *args, **kwargs):
    return sn.concat_vec_envs_v1(sn.pettingzoo_env_to_vec_env_v1(env), 2, *args, **kwargs)


def then(envs, *steps):
    """Reset the vector env, and call each function on it."""
    with envs:
        envs.reset(seed=0)
        for step in steps:
            step(envs)


def step(envs):
    envs.step(actions_for(envs))


def locked():
    env = Short()
    env.lock = threading.Lock()
    return env


def locked_cartpole():
    env = gymnasium.make("CartPole-v1")
    env.lock = threading.Lock()
    return env
