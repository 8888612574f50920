"""What a user's wrapper remembers is saved or refused, however the wrapper holds it."""

import random

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorRewardWrapper
from gymnasium.wrappers.utils import RunningMeanStd
from gymnasium.wrappers.vector import TransformReward

import supersuit_next as sn
from tests.toys import Toy


class Noisy(VectorRewardWrapper):
    def rewards(self, rewards):
        return rewards + self.np_random.normal()


class Sampling(VectorRewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise = spaces.Box(0, 1, (1,), seed=0)

    def rewards(self, rewards):
        return rewards + self.noise.sample()


class Centred(VectorRewardWrapper):
    statistics = None

    def rewards(self, rewards):
        self.statistics = self.statistics or RunningMeanStd()
        self.statistics.update(rewards)
        return rewards - self.statistics.mean


class Drawing(VectorRewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.draw = random.Random(0).random

    def rewards(self, rewards):
        return rewards + self.draw()


def counting(envs):
    count = 0

    def scale(rewards):
        nonlocal count
        count += 1
        return rewards * count

    return TransformReward(envs, scale)


def begun(wrapper):
    envs = sn.wrappers.RecordEpisodeStatistics(wrapper(sn.make_vec(Toy, 2, resumable=True)))
    envs.reset(seed=0)
    return envs


def rewards_of(envs):
    return [envs.step(np.ones(envs.num_envs, int))[1].tolist() for _ in range(3)]


@pytest.mark.parametrize("wrapper", [Noisy, Sampling, Centred])
def test_a_new_wrapper_goes_on_as_the_saved_one_does(wrapper):
    with begun(wrapper) as envs, begun(wrapper) as other:
        rewards_of(envs)
        other.load_state_dict(envs.state_dict())
        assert rewards_of(other) == rewards_of(envs)


def test_a_load_takes_back_an_attribute_that_was_first_set_after_the_save():
    with begun(Centred) as envs:
        state = envs.state_dict()
        expected = rewards_of(envs)
        envs.load_state_dict(state)
        assert rewards_of(envs) == expected


@pytest.mark.parametrize(("wrapper", "name"), [(Drawing, "draw"), (counting, "func")])
def test_a_function_that_remembers_is_refused(wrapper, name):
    with begun(wrapper) as envs, pytest.raises(TypeError, match=f"'{name}'.*get_state"):
        envs.state_dict()
