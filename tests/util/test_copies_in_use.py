"""Whichever way a value travels, it shares and loses nothing without a word."""

import copy
import pickle
import threading

import pytest
from mpe2 import simple_spread_v4

import supersuit_next as sn
from tests.toys import Toy
from tests.util.test_fingerprints import losses


def edited():
    env = simple_spread_v4.parallel_env()
    env.unwrapped.max_cycles = 3
    return env


def test_one_lock_in_a_config_leaves_the_rest_of_it_unshared():
    def make(config):
        config["log"].append("built")
        return Toy()

    config = {"log": [], "lock": threading.Lock()}
    sn.make_vec(make, 3, env_kwargs={"config": config})
    assert config["log"] == []


def test_the_caller_hears_once_of_an_edit_lost_on_the_way_to_the_workers():
    with losses() as said:
        sn.make_vec(edited(), 4, num_workers=2).close()
    assert len(said) == 1 and "max_cycles" in said[0]


def test_an_env_fetched_from_a_worker_says_that_its_game_is_lost():
    with sn.make_vec(simple_spread_v4, 1, num_workers=1) as envs:
        envs.reset(seed=0)
        envs.step([0] * 3)
        with pytest.warns(UserWarning, match="its game.*plain attributes"):
            envs.get_attr("unwrapped")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_of_a_vector_env_names_a_lost_edit(clone):
    envs = sn.make_vec(edited)
    with losses() as said:
        clone(envs)
    assert len(said) == 1 and "max_cycles" in said[0]


def test_an_object_of_a_class_made_on_one_worker_can_go_to_another():
    def make():
        class Rule:
            level = 0

        env = Toy()
        env.rule = Rule()
        return env

    with sn.make_vec(make, 2, num_workers=2) as envs:
        (rule,) = envs.get_attr("rule", 0)
        rule.level = 3
        envs.set_attr("rule", rule)
        assert [each.level for each in envs.get_attr("rule")] == [3, 3]
