"""Reaching the copies: `call`, `get_attr`, `set_attr`, `render`, `step_async`."""

import time
from functools import partial

import gymnasium
import pytest
from pettingzoo.utils import BaseParallelWrapper

import supersuit_next as sn
from tests.toys import Toy
from tests.variants import Slow


class Answering(Toy):
    renders = 0

    def scale(self, number, by=1, name=""):
        return number * by * self.length, name

    def render(self):
        self.renders += 1
        return super().render()

    def resign(self, agent):
        self.agents.remove(agent)


class Owning(BaseParallelWrapper):
    length = 0

    def lengths(self):
        return self.length, self.env.length


def test_each_acts_once_per_copy(backend):
    factories = [partial(Answering, 2, length, render_mode="rgb_array") for length in (3, 4, 5)]
    with sn.make_vec(factories, **backend) as envs:
        assert envs.call("scale", 2, by=10, name="x") == ((60, "x"), (80, "x"), (100, "x"))
        assert envs.call("length", copies=[2, 0]) == (5, 3)
        assert envs.get_attr("length", copies=1) == (4,)
        assert envs.get_attr("length", copies=range(0)) == ()
        assert callable(envs.get_attr("render")[0])

        value = [7, 8]
        envs.set_attr("lives", value, copies=[0, 2])
        value.append(9)
        envs.get_attr("lives")[0].append(9)
        assert envs.get_attr("lives") == ([7, 8], None, [7, 8])
        envs.set_attr("lives", None)

        envs.reset(seed=0)
        frames = envs.render()
        assert envs.get_attr("renders") == (1, 1, 1)
        once = envs.call("render")
        assert [frame.tobytes() for frame in frames] == [once[c].tobytes() for c in envs.row_copies]


def test_names_are_found_through_wrappers_that_forward_little():
    from mpe2 import simple_spread_v4

    assert not hasattr(simple_spread_v4.parallel_env(), "max_cycles")
    assert sn.make_vec(simple_spread_v4).get_attr("max_cycles") == (25,)
    envs = sn.make_vec(partial(gymnasium.make, "CartPole-v1"))
    envs.set_attr("gravity", 1.6)
    assert envs.get_attr("unwrapped")[0].gravity == 1.6


def test_set_attr_reaches_every_layer_that_owns_the_name():
    envs = sn.make_vec(lambda: Owning(BaseParallelWrapper(Toy())))
    envs.set_attr("length", 9)
    assert envs.call("lengths") == ((9, 9),)


def test_mistakes_are_errors_that_change_nothing(backend):
    with sn.make_vec([Answering, Toy], **backend) as envs:
        envs.reset(seed=0)
        for mistake, kind, message in [
            (lambda: envs.get_attr("lenght"), AttributeError, "Did you mean.*'length'"),
            (lambda: envs.set_attr("renders", 5), AttributeError, "Copy 1"),
            (lambda: envs.call("length", 3), TypeError, "not callable"),
            (lambda: envs.call("reset"), ValueError, "vector env's reset"),
            (lambda: envs.call("render", copies=2), ValueError, "from 0 to 1"),
            (lambda: envs.call("render", copies=[True, False]), ValueError, "from 0 to 1"),
            (lambda: envs.get_attr(3), TypeError, "as a str"),
        ]:
            with pytest.raises(kind, match=message) as error:
                mistake()
            assert isinstance(error.value, sn.VecEnvError)
        assert envs.get_attr("renders", 0) == (0,)
        assert envs.step([0] * 6)[4]["agent_mask"].all()


def test_an_agent_that_a_call_removes_is_terminated_on_the_next_step():
    envs = sn.make_vec(partial(Answering, "ab"))
    envs.reset(seed=0)
    envs.call("resign", "b")
    assert envs.step([0, 0])[2].tolist() == [False, True]


def test_workers_begin_a_step_at_once(workers, tmp_path):
    marks = [tmp_path / "0", tmp_path / "1"]
    with sn.make_vec([partial(Slow, 0, mark) for mark in marks], **workers) as envs:
        envs.reset(seed=0)
        envs.step_async([0] * 6)
        deadline = time.monotonic() + 30
        while not all(mark.exists() for mark in marks):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert envs.step_wait()[1].all()
