"""What holds for every preprocessing wrapper, whatever SuperSuit does."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from mpe2 import simple_spread_v4
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.test.example_envs import generated_agents_env_v0, generated_agents_parallel_v0

from supersuit_next import compat
from tests.compat.preprocessing_cases import ALL, on_every_kind
from tests.preprocess.toys import assert_equal, assert_in_spaces, play, spaces_of, toy

CLONERS = [
    copy.deepcopy,
    lambda env: pickle.loads(pickle.dumps(env)),
    lambda env: cloudpickle.loads(cloudpickle.dumps(env)),
]


@pytest.mark.filterwarnings("ignore:.*NaN action")
@on_every_kind(ALL)
def test_clones_and_spaces(case, kind):
    env = case.make(compat, kind)
    clones = [clone(env) for clone in CLONERS]
    expected = play(env, seeds=[3], spoil=case.spoil)
    assert_in_spaces(env, expected)
    for clone in clones:
        assert spaces_of(clone) == spaces_of(env)
        assert_equal(play(clone, seeds=[3], spoil=case.spoil), expected)


@on_every_kind(ALL)
def test_a_clone_carries_on_mid_episode(case, kind):
    env = case.make(compat, kind, length=20)
    env.reset(seed=0)
    actions = [{name: each[1].sample() for name, each in spaces_of(env).items()} for _ in range(4)]

    def advance(env, actions):
        if kind == "gym":
            return env.step(actions[None])
        if kind == "parallel":
            return env.step({agent: actions[agent] for agent in env.agents})
        env.step(None if any(env.last()[2:4]) else actions[env.agent_selection])
        return env.last()

    advance(env, actions.pop())
    envs = [env, *(clone(env) for clone in CLONERS)]
    for each in actions:
        expected, *others = (advance(env, each) for env in envs)
        for got in others:
            assert_equal(got, expected)


# The checkers' remarks on the toys.
@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test.api_test")
@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium.utils.env_checker")
@pytest.mark.filterwarnings("ignore:.*maximum and minimum values are equal")
@on_every_kind(ALL)
def test_api(case, kind):
    env = case.make(compat, kind)
    if kind == "gym":
        check_env(env, skip_render_check=True)
    elif kind == "aec":
        api_test(env, num_cycles=10)
    else:
        parallel_api_test(env, num_cycles=10)


STATEFUL = ("frame_stack", "max_observation", "delay", "flatten", "dtype", "normalize", "agent_ind")


@on_every_kind(
    [case for case in ALL if case.name.startswith(STATEFUL) and isinstance(case.observations, Box)]
)
def test_results_belong_to_the_caller(case, kind):
    expected = play(case.make(compat, kind))
    kept = play(case.make(compat, kind, reuse=True), keep=lambda observation: observation)
    assert_equal(kept, expected)

    def scribble(observation):
        original = observation.copy()
        observation[...] = 1
        return original

    assert_equal(play(case.make(compat, kind), keep=scribble), expected)


def test_lambdas_survive_cloudpickle_on_a_real_env():
    env = compat.observation_lambda_v0(simple_spread_v4.parallel_env(max_cycles=4), lambda o, s: -o)
    env = compat.black_death_v3(compat.frame_stack_v1(compat.reward_lambda_v0(env, lambda r: -r)))
    assert_equal(play(cloudpickle.loads(cloudpickle.dumps(env))), play(env))


@pytest.mark.parametrize(
    "wrapper",
    [
        compat.flatten_v0,
        compat.frame_stack_v1,
        compat.clip_reward_v0,
        compat.nan_random_v0,
        lambda env: compat.delay_observations_v0(env, 2),
        lambda env: compat.sticky_actions_v0(env, 0.5),
        lambda env: compat.frame_skip_v0(env, 3, default_action=0),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test.api_test")
@pytest.mark.filterwarnings("ignore:This environment does not have possible_agents")
def test_envs_that_invent_agents(wrapper):
    parallel_api_test(wrapper(generated_agents_parallel_v0.parallel_env(max_cycles=30)), 40)
    api_test(wrapper(generated_agents_env_v0.raw_env(max_cycles=10)), 20)


@pytest.mark.parametrize("kind", ["parallel", "aec"])
def test_attributes_are_forwarded_but_not_the_old_spaces(kind):
    env = compat.frame_stack_v1(toy(kind), 2)
    assert env.observation_spaces["red_0"].shape == (8,)
    assert env.action_spaces["red_0"] is env.action_space("red_0")
    assert env.metadata["name"] == "toy"
    assert env.unwrapped.length == 7
    assert str(env) == "StackFrames<toy>"
    assert not hasattr(env, "nothing")


def test_an_entry_that_is_no_agents_passes_through():
    inner = toy("parallel")
    observe = inner._observe
    inner._observe = lambda agents: {**observe(agents), "common": "weather"}
    env = compat.frame_stack_v1(inner)
    assert env.reset()[0]["common"] == "weather"
    assert env.step(dict.fromkeys(env.agents, np.zeros(4)))[0]["common"] == "weather"
