"""An exception inside an env arrives as an EnvError, and `reset` recovers."""

import pickle
import threading

import numpy as np
import pytest

import supersuit_next as sn
from tests.engine.faults.envs import Plain
from tests.engine.faults.helpers import Shadow, assert_gone, assert_recovers, step

ORIGINALS = {
    "raise": ("KeyError", "'on purpose'"),
    "unpicklable": ("Unpicklable", "holds a lock"),
    "unrebuildable": ("Unrebuildable", "this and that"),
    "unprintable": ("Unprintable", "<its __str__ raised too>"),
}


def assert_describes(error, copy, fault):
    kind, message = ORIGINALS[fault]
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert (each.copy, each.original_type, each.original_message) == (copy, kind, message)
        assert "in visit" in each.original_traceback
        assert f"Copy {copy} raised {kind}" in str(each)
        assert each.original_traceback in str(each)


def test_every_method_and_every_kind_of_exception(backend, rig):
    with sn.make_vec(rig.factories(4), with_state=True, **backend) as envs:
        calls = {
            "reset": envs.reset,
            "step": lambda: step(envs),
            "state": lambda: step(envs),
            "render": envs.render,
            "poke": lambda: envs.call("poke"),
        }
        for where, call in calls.items():
            for copy, fault in enumerate(ORIGINALS):
                envs.reset(seed=0)
                rig.plant(copy, where, fault)
                with pytest.raises(sn.EnvError, match=rf"in {where}\(\)") as caught:
                    call()
                assert_describes(caught.value, copy, fault)
            assert_recovers(envs)
    assert rig.copies("built") == rig.copies("closed") == [0, 1, 2, 3]


def test_what_may_follow_an_error(backend, rig):
    with sn.make_vec(rig.factories(4), **backend) as envs:
        # A failed call spoils no game.
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        rig.plant(2, "poke", "raise")
        with pytest.raises(sn.EnvError):
            envs.call("poke")
        shadow.play(10)

        # A failed step does. The lowest copy is reported, even if it is the last to fail.
        envs.reset(seed=0)
        before = envs.get_attr("steps")
        rig.plant(0, "step", "dawdle")
        rig.plant(1, "step", "raise")
        rig.plant(2, "step", "raise")
        with pytest.raises(sn.EnvError, match="Copy 1"):
            step(envs)
        with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
            step(envs)
        with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
            envs.reset(options={"reset_mask": envs.row_copies == 1})
        assert np.subtract(envs.get_attr("steps"), before).tolist() == [1, 0, 0, 1]
        assert_recovers(envs)

        # So does a failed autoreset.
        rig.plant(3, "reset", "raise")
        with pytest.raises(sn.EnvError, match=r"Copy 3 raised KeyError in reset\(\)"):
            for _ in range(20):
                step(envs)
        assert_recovers(envs)

        # First-ready stepping raises when the copy's turn comes. No late reply is taken for new.
        envs.reset(seed=0)
        rig.plant(0, "step", "dawdle")
        rig.plant(2, "step", "unpicklable")
        envs.send(np.zeros(envs.num_envs, int))
        with pytest.raises(sn.EnvError) as caught:
            for _ in range(4):
                envs.recv(1)
        assert_describes(caught.value, 2, "unpicklable")
        with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
            envs.recv()
        assert_recovers(envs)


def test_a_failed_construction_closes_what_was_built(backend, rig):
    rig.plant(2, "build", "unrebuildable")
    with pytest.raises(sn.EnvError, match="in its constructor") as caught:
        sn.make_vec(rig.factories(4), **backend)
    assert_describes(caught.value, 2, "unrebuildable")
    assert rig.copies("built") == rig.copies("closed") == [0, 1, 3]
    assert_gone(rig.pids())


def test_the_original_is_the_cause_in_process(rig):
    rig.plant(0, "reset", "raise")
    with sn.make_vec(rig.factories(1)) as envs, pytest.raises(sn.EnvError) as caught:
        envs.reset()
    assert isinstance(caught.value.__cause__, KeyError)


def test_an_env_that_cannot_be_cloned(backend):
    env = Plain()
    env.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be cloned.*pass a factory") as caught:
        sn.make_vec(env, 2, **backend)
    assert isinstance(caught.value, sn.VecEnvError)


def test_a_factory_that_cannot_be_pickled(workers):
    lock = threading.Lock()
    with pytest.raises(sn.VecEnvError, match=r"factory cannot be pickled.*num_workers=0"):
        sn.make_vec(lambda: lock and Plain(), 2, **workers)
