"""Bad input to a preprocessing wrapper is refused when the env is wrapped, with the reason."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from pettingzoo.classic import tictactoe_v3
from pettingzoo.test.example_envs import generated_agents_parallel_v0

from supersuit_next import VecEnvError, compat
from tests.compat.preprocessing_cases import ALL, MULTI_AGENT
from tests.preprocess.toys import GREY, KINDS, RGB, VECTOR, column, play, toy

CHOICE = Discrete(3)
WIDEST = np.finfo(np.float32).max
ONE_OF_EACH = {case.name: case for case in ALL}


def refused(error, message, wrapper, *arguments):
    with pytest.raises(error, match=message) as caught:
        wrapper(*arguments)
    assert isinstance(caught.value, VecEnvError)


@pytest.mark.parametrize(
    ("name", "space", "arguments", "error", "message"),
    [
        ("action_lambda_v1", VECTOR, (1, 2), TypeError, "takes a function"),
        ("action_lambda_v1", VECTOR, (max, lambda space: 3), TypeError, "must return a .* space"),
        ("clip_actions_v0", CHOICE, (), ValueError, "Box action space, but .* Discrete"),
        ("clip_reward_v0", VECTOR, (1, -1), ValueError, r"lower_bound \(1\) or more"),
        ("clip_reward_v0", VECTOR, (None, 1), TypeError, "lower_bound to be a number"),
        ("clip_reward_v0", VECTOR, (0, np.nan), ValueError, "upper_bound"),
        ("color_reduction_v0", RGB, ("grey",), ValueError, "'R', 'G', 'B', 'full'"),
        ("color_reduction_v0", GREY, (), ValueError, "height, width, 3"),
        ("delay_observations_v0", VECTOR, (-1,), ValueError, "0 or more"),
        ("delay_observations_v0", Text(3), (1,), ValueError, "fills in zeros"),
        ("dtype_v0", VECTOR, ("floaty",), TypeError, "NumPy dtype"),
        ("dtype_v0", VECTOR, (str,), TypeError, "real number"),
        ("dtype_v0", GREY, (np.int8,), ValueError, "from -128 to 127"),
        ("flatten_v0", Dict(a=VECTOR), (), ValueError, "needs a Box"),
        ("frame_skip_v0", VECTOR, (0,), ValueError, "1 or more"),
        ("frame_skip_v0", VECTOR, (2.5,), TypeError, "an int"),
        ("frame_skip_v0", VECTOR, ((3, 2),), ValueError, "3 or more"),
        ("frame_stack_v1", VECTOR, (0,), ValueError, "1 or more"),
        ("frame_stack_v1", VECTOR, (True,), TypeError, "an int"),
        ("frame_stack_v2", VECTOR, (2, 1), ValueError, r"\[0, -1\]"),
        ("frame_stack_v1", Box(0, 1, (1, 1, 1, 1)), (), ValueError, "1 to 3 dimensions"),
        ("frame_stack_v1", Discrete(1000), (8,), ValueError, "63"),
        ("max_observation_v0", VECTOR, (0,), ValueError, "1 or more"),
        ("max_observation_v0", Dict(a=VECTOR), (2,), ValueError, "arrays or numbers"),
        ("normalize_obs_v0", GREY, (), ValueError, "dtype_v0 first"),
        ("normalize_obs_v0", Box(0, np.inf, (1,)), (), ValueError, "finite"),
        ("normalize_obs_v0", Box(-WIDEST, WIDEST, (1,)), (), ValueError, "finite"),
        ("normalize_obs_v0", VECTOR, (1, 1), ValueError, "above env_min"),
        ("normalize_obs_v0", VECTOR, (0, np.inf), ValueError, "env_max to be finite"),
        ("observation_lambda_v0", CHOICE, (lambda o, s: o,), ValueError, "change_obs_space_fn"),
        ("observation_lambda_v0", VECTOR, (lambda o: o,), TypeError, r"take \(value, space"),
        ("reshape_v0", VECTOR, ((3,),), ValueError, "product"),
        ("resize_v1", VECTOR, (2, 2), ValueError, "height, width"),
        ("resize_v1", GREY, (0, 2), ValueError, "x_size"),
        ("resize_v1", GREY, (2, 2.0), TypeError, "y_size"),
        ("reward_lambda_v0", VECTOR, (None,), TypeError, "takes a function"),
        ("scale_actions_v0", CHOICE, (2,), ValueError, "Box action space"),
        ("scale_actions_v0", VECTOR, ("2",), TypeError, "scale to be a number"),
        ("sticky_actions_v0", VECTOR, (1,), ValueError, "below 1"),
        ("sticky_actions_v0", VECTOR, ("0.2",), TypeError, "to be a number"),
    ],
)
def test_bad_arguments_and_spaces(name, space, arguments, error, message):
    for kind in KINDS:
        refused(error, message, getattr(compat, name), toy(kind, space, space), *arguments)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_what_is_not_one_env(name):
    things = [toy, gymnasium.make_vec("CartPole-v1")]
    if name.startswith(MULTI_AGENT):
        things.append(toy("gym"))
    for thing in things:
        arguments = ONE_OF_EACH[name].arguments.values()
        refused(TypeError, "takes a PettingZoo", getattr(compat, name), thing, *arguments)


def test_envs_that_a_wrapper_cannot_serve():
    unlisted = generated_agents_parallel_v0.parallel_env()
    refused(ValueError, "possible_agents", compat.pad_observations_v0, unlisted)
    refused(ValueError, "act together", compat.black_death_v3, tictactoe_v3.env())
    refused(ValueError, "one integer", compat.frame_skip_v0, toy("aec"), (1, 2))
    mixed = toy("parallel", VECTOR, [VECTOR, CHOICE, CHOICE])
    refused(ValueError, "'red_1' has Discrete", compat.pad_action_space_v0, mixed)
    late = compat.frame_skip_v0(toy("parallel", lives={"red_1": [(1, 5)]}), 3)
    refused(ValueError, "'red_1' joined .* default_action", play, late)


def test_numpy_numbers_are_arguments_too():
    env = compat.frame_stack_v1(toy("gym", RGB), np.int8(2), np.int64(0))
    assert compat.sticky_actions_v0(env, np.float32(0.5)).observation_space.shape == (12, 5, 3)


def test_type_only_needs_types():
    env = toy("parallel")
    env.possible_agents = ["red_0", "red_1"]
    with pytest.warns(UserWarning, match="one type"):
        compat.agent_indicator_v0(env, type_only=True)
    env.possible_agents = ["red"]
    refused(ValueError, "<type>_<number>", compat.agent_indicator_v0, env, True)


def test_a_stateful_aec_wrapper_forgives_a_finished_agent_its_action():
    env = compat.frame_stack_v1(toy("aec"))
    env.reset()
    for _ in env.agent_iter():
        env.step(VECTOR.sample())
    assert not env.agents


def test_resize_without_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    refused(ImportError, r"\[image\]", compat.resize_v1, toy("gym", GREY), 2, 2)
    record = play(compat.resize_v1(toy("gym", GREY), 2, 3, linear_interp=False))
    assert column(record, "observation")[0].shape == (3, 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("resize_v0", "resize_v1"),
        ("black_death_v2", "black_death_v3"),
        ("frame_stack_v0", "frame_stack_v1 or frame_stack_v2"),
        ("pettingzoo_env_to_vec_env_v0", "pettingzoo_env_to_vec_env_v1"),
    ],
)
def test_old_versions_name_the_current_one(old, new):
    refused(compat.DeprecatedWrapper, f"Use {new}", exec, f"from {compat.__name__} import {old}")


def test_unknown_names():
    assert not hasattr(compat, "nothing")
    refused(AttributeError, "Did you mean resize_v1", getattr, compat, "resize_v2")
