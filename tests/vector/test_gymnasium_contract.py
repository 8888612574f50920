"""Gymnasium's forms of `close` and `set_attr`, and copies of a one-copy vector env."""

import copy
import gc
import pickle
from functools import partial

import numpy as np
import pytest
from mpe2 import simple_spread_v4

import supersuit_next as sn
from tests.reference import compare
from tests.toys import Toy


class Closing(Toy):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def close(self):
        with (self.folder / "closed").open("a") as file:
            file.write("x")


class Fragile(Toy):
    def step(self, actions):
        if self.t == 1:
            raise RuntimeError("broken")
        return super().step(actions)


def test_close_with_no_timeout_closes_each_copy_once(backend, tmp_path):
    envs = sn.make_vec(partial(Closing, tmp_path), 3, **backend)
    envs.close(timeout=None)
    envs.close(timeout=None)
    assert envs.closed and (tmp_path / "closed").read_text() == "xxx"


def test_terminate_ends_workers_without_closing_their_copies(tmp_path):
    envs = sn.wrappers.NormalizeReward(sn.make_vec(partial(Closing, tmp_path), 2, num_workers=2))
    envs.reset(seed=0)
    envs.step_async([0] * 6)
    envs.close(terminate=True)
    assert envs.closed and not (tmp_path / "closed").exists()


@pytest.mark.parametrize("given", [{}, {"timeout": None}, {"terminate": True, "own": 1}])
def test_a_subclasss_close_extras_is_called_once_with_what_was_given(given):
    calls = []

    class Extra(sn.ConcatVecEnv):
        def close_extras(self, **kwargs):
            calls.append(kwargs)

    env = Toy()
    envs = Extra([lambda: env])
    envs.close(**given)
    envs.close()
    assert calls == [given] and envs.closed
    assert env.closes == 1 or "terminate" in given


def test_set_attr_deals_a_list_out_only_when_asked(backend):
    with sn.make_vec(Toy, 3, **backend) as envs:
        envs.set_attr("lives", [1, 2, 3])
        assert envs.get_attr("lives") == ([1, 2, 3],) * 3
        envs.set_attr("length", np.array([1, 2, 3]), per_copy=True)
        envs.set_attr("length", [7, 8], copies=[2, 0], per_copy=True)
        for wrong in ([1] * envs.num_envs, 4, "abc"):
            with pytest.raises(sn.VecEnvError, match="each of the 3 copies"):
                envs.set_attr("length", wrong, per_copy=True)
        assert envs.get_attr("length") == (8, 2, 7)


@pytest.mark.filterwarnings("ignore:.*broken")
def test_a_restarted_copy_gets_its_own_value_again(backend):
    with sn.make_vec(
        Fragile, 3, on_failure="restart", autoreset_mode="SameStep", **backend
    ) as envs:
        envs.set_attr("length", [6, 7, 8], per_copy=True)
        envs.reset(seed=0)
        envs.step([0] * 9)
        assert envs.step([0] * 9)[4]["restarted"].all()
        assert envs.get_attr("steps") == (0, 0, 0)
        assert envs.get_attr("limit") == (6, 7, 8)


CLONERS = [copy.copy, copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))]


@pytest.mark.parametrize("clone", CLONERS)
def test_a_clone_has_the_edits_and_options_and_an_env_of_its_own(clone):
    envs = sn.make_vec(Toy, autoreset_mode="SameStep")
    envs.set_attr("length", 3)
    other = clone(envs)
    assert other.autoreset_mode is envs.autoreset_mode
    compare(other, partial(Toy, length=3), 10)
    assert other.get_attr("steps")[0] > 0 and envs.get_attr("steps") == (0,)


@pytest.mark.parametrize("clone", CLONERS)
def test_a_clone_keeps_an_edit(clone):
    envs = sn.make_vec(simple_spread_v4)
    envs.set_attr("max_cycles", 3)
    (other := clone(envs)).reset(seed=0)
    assert [other.step([0] * 3)[3].all() for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    "around",
    [
        lambda teams: teams.view("agent", {}),
        lambda teams: sn.wrappers.NormalizeReward(teams.view("agent", {})),
    ],
)
def test_dropping_a_view_or_a_wrapper_closes_nothing(around):
    """Gymnasium 1.2 closes a vector env as it is collected."""
    with sn.make_teams(Toy, 2) as teams:
        around(teams).reset(seed=0)
        gc.collect()
        assert teams.get_attr("closes") == (0, 0)


def test_dropping_one_of_supersuits_classes_closes_nothing():
    inner = sn.pettingzoo_env_to_vec_env_v1(Toy()).vector_env
    gc.collect()
    assert inner.get_attr("closes") == (0,)
