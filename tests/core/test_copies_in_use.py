"""Whichever way a value travels, each env gets its own."""

import threading

import supersuit_next as sn
from tests.toys import Toy


def test_one_lock_in_a_config_leaves_the_rest_of_it_unshared():
    def make(config):
        config["log"].append("built")
        return Toy()

    config = {"log": [], "lock": threading.Lock()}
    sn.make_vec(make, 3, env_kwargs={"config": config})
    assert config["log"] == []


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
