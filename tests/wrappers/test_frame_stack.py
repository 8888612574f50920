"""Stacking the vector equals Gymnasium's single-env stack around each agent."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next.wrappers import FrameStackObservation
from tests.reference import MODES, assert_padding, assert_same, split
from tests.toys import Toy
from tests.wrappers.loops import RAGGED, play

NESTED = spaces.Dict(
    image=spaces.Box(1, 255, (2, 3), np.uint8),  # zero is not in it
    rest=spaces.Tuple(
        [spaces.Discrete(3, start=2), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]
    ),
    scalar=spaces.Box(-1, 1, ()),
)


class Echo(gym.Env):
    """One agent's view of a game: it observes what it is handed."""

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return options["observation"], {}

    def step(self, observation):
        return observation, 0, False, False, {}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("space", "size", "padding", "signal"),
    [
        (spaces.Box(-1, 1, (2,)), 3, "reset", "once"),
        (spaces.Box(-1, 1, (2,)), 1, "zero", "once"),
        (spaces.Box(-1, 1, (2,)), 2, np.float32([0.5, 1]), "sticky"),
        (NESTED, 4, "zero", "sticky"),
    ],
)
def test_each_row_equals_a_stack_around_its_agent(mode, space, size, padding, signal):
    factory = partial(RAGGED, observation_space=space)
    base = sn.make_vec(factory, 3, autoreset_mode=mode, done_signal=signal, copy=False)
    envs = FrameStackObservation(base, size, padding_type=padding)
    stack = partial(gym.wrappers.FrameStackObservation, stack_size=size, padding_type=padding)
    agents = [stack(Echo(space)) for _ in range(envs.num_envs)]
    assert envs.single_observation_space == agents[0].observation_space
    expected, checks = [None] * envs.num_envs, []
    for call in play(envs, factory, 50, sticky=signal == "sticky"):
        observations, *_, infos = call.result
        assert observations in envs.observation_space
        rows = split(envs.single_observation_space, observations, envs.num_envs)
        for index, (row, agent) in enumerate(zip(call.rows, agents, strict=True)):
            began = call.began[index // 3]
            if "final_obs" in row.info:
                checks.append((infos["final_obs"][index], agent.step(row.info["final_obs"])[0]))
            if row.observation is None:
                expected[index] = None
            elif began or (call.stepped and not call.acted[index]):
                expected[index] = agent.reset(options={"observation": row.observation})[0]
            elif call.stepped:
                expected[index] = agent.step(row.observation)[0]
            checks.append((rows[index], expected[index]))
    for found, wanted in checks:  # only now, so that a later call changing a result is caught
        if wanted is None:
            assert_padding(found, envs.single_observation_space)
        else:
            assert_same(found, wanted)


def test_wrapping_the_vector_equals_vectorising_wrapped_envs():
    def stacked():
        return gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3)

    theirs = gym.vector.SyncVectorEnv([stacked] * 3, autoreset_mode="SameStep")
    base = sn.make_vec(
        partial(gym.make, "CartPole-v1"), 3, autoreset_mode="SameStep", reseed_episodes=False
    )
    with FrameStackObservation(base, 3) as ours:
        assert_same(ours.reset(seed=[1, 2, 3])[0], theirs.reset(seed=[1, 2, 3])[0])
        ends = 0
        for actions in np.random.default_rng(0).integers(2, size=(150, 3)):
            found, expected = ours.step(actions), theirs.step(actions)
            assert_same(found[:4], expected[:4])
            assert_same(found[4].get("final_obs"), expected[4].get("final_obs"))
            found[0][:] = 0  # the caller's to change
            ends += found[2].sum()
    assert ends > 10


def test_refusals():
    envs = sn.make_vec(Toy)
    with pytest.raises(sn.VecEnvError, match="stack_size to be 1 or more"):
        FrameStackObservation(envs, 0)
    for padding in ("zeros", np.float32([5, 5])):
        with pytest.raises(sn.VecEnvError, match='"reset", "zero" or an observation'):
            FrameStackObservation(envs, 2, padding_type=padding)
    words = sn.make_vec(partial(Toy, observation_space=spaces.Dict(say=spaces.Text(3))))
    with pytest.raises(sn.VecEnvError, match=r"fixed size.*\['say'\]"):
        FrameStackObservation(words, 2)
