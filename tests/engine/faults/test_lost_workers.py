"""A worker dies or hangs, and restarts are off: an error says so, and `reset` recovers."""

import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from supersuit_next._engine import scheduler
from tests.engine.faults.helpers import (
    PATIENCE,
    Shadow,
    assert_gone,
    assert_recovers,
    promptly,
    step,
    wait_until,
)

DEATHS = {"kill": r"SIGKILL.*memory", "segfault": "SIGSEGV", "exit": "code 7"}


def test_a_worker_dies_in_a_step(workers, rig):
    with sn.make_vec(rig.factories(4), **workers) as envs:
        survivor = envs.call("pid")[0]
        for fault, cause in DEATHS.items():
            envs.reset(seed=0)
            rig.plant(0, "step", "dawdle")
            rig.plant(3, "step", fault)
            with promptly(), pytest.raises(sn.WorkerError, match="copies 2, 3") as caught:
                step(envs)
            assert caught.value.copies == (2, 3)
            if workers.get("backend") != "ray":  # Ray does not say how an actor's process ended
                caught.match(cause)
                caught.match("while running copy 3")
            with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
                step(envs)
            assert_recovers(envs)
        assert envs.call("pid")[0] == survivor
    assert rig.copies("closed") == [0, 1, 2, 3]
    assert_gone(rig.pids())


def test_a_death_is_reported_while_another_worker_hangs(workers, rig):
    with sn.make_vec(rig.factories(2), **workers) as envs:
        envs.reset(seed=0)
        rig.plant(0, "step", "hang")
        rig.plant(1, "step", "kill")
        with promptly(), pytest.raises(sn.WorkerError, match="copy 1"):
            step(envs)
    assert_gone(rig.pids())


def test_a_worker_dies_idle_in_a_call_and_in_its_rebuild(workers, rig):
    with sn.make_vec(rig.factories(2), **workers) as envs:
        envs.reset(seed=0)
        envs.set_attr("length", 3)
        first_seeds = envs.seeds
        pid = envs.call("pid")[1]
        os.kill(pid, signal.SIGKILL)
        assert_gone([pid])
        with pytest.raises(sn.WorkerError, match="copy 1"):
            envs.call("poke")

        rig.plant(1, "build", "exit", "raise")
        with pytest.raises(sn.WorkerError, match="copy 1"):
            envs.reset()
        with pytest.raises(sn.EnvError, match="Copy 1 raised KeyError in its constructor"):
            envs.reset()

        # The new env gets a seed that no copy has had.
        assert "restarted" not in envs.reset()[1]
        assert envs.seeds[1] not in first_seeds
        assert envs.get_attr("resets") == (
            [(0, None), (envs.seeds[0], None)],
            [(envs.seeds[1], None)],
        )
        assert_recovers(envs, length=3)


def test_a_worker_dies_in_construction(workers, rig):
    rig.plant(1, "build", "segfault")
    with pytest.raises(sn.WorkerError, match="copy 1"):
        sn.make_vec(rig.factories(2), **workers)
    assert_gone(rig.pids())


def test_a_hang_times_out(workers, rig):
    with sn.make_vec(rig.factories(4), step_timeout=1.5, **workers) as envs:
        envs.reset(seed=0)
        rig.plant(2, "step", "freeze")
        with promptly(), pytest.raises(TimeoutError, match=r"step of copy 2 took.*1\.5") as caught:
            step(envs)
        assert isinstance(caught.value, sn.StepTimeoutError)
        assert caught.value.copies == (2, 3)
        assert_recovers(envs)

        rig.plant(1, "reset", "hang")
        with promptly(), pytest.raises(TimeoutError, match="reset of copy 1 took"):
            envs.reset()
    assert rig.copies("closed") == [2, 3]
    assert_gone(rig.pids())


def test_other_calls_get_longer_but_not_for_ever(workers, rig, monkeypatch):
    with sn.make_vec(rig.factories(1), step_timeout=0.1, **workers) as envs:
        rig.plant(0, "poke", "dawdle", "hang")
        assert envs.call("poke") == (0,)
        monkeypatch.setattr(scheduler, "_OTHER_TIMEOUT", 0.3)
        with promptly(), pytest.raises(TimeoutError, match="call of copy 0 took"):
            envs.call("poke")


def test_the_timeout_is_for_each_copy_and_not_for_the_caller(workers, rig):
    with sn.make_vec(rig.factories(5), **{**workers, "num_workers": 1}, step_timeout=1.6) as envs:
        envs.reset(seed=0)
        for copy in range(5):
            rig.plant(copy, "step", "dawdle")
        step(envs)
        envs.step_async(np.zeros(envs.num_envs, int))
        time.sleep(1.7)
        envs.step_wait()
    assert rig.copies("dawdle") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("fault", ["kill", "hang", "stop"])
def test_first_ready_stepping_reports_a_loss_while_other_copies_keep_coming(workers, rig, fault):
    timeout = None if fault == "kill" else 1
    with sn.make_vec(rig.factories(2), step_timeout=timeout, **workers) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        if fault == "stop":
            os.kill(envs.call("pid")[1], signal.SIGSTOP)
        else:
            rig.plant(1, "step", fault)
        shadow.send([0, 1])
        deadline = time.monotonic() + PATIENCE
        with pytest.raises(sn.WorkerError, match="copy 1") as caught:
            while time.monotonic() < deadline:
                time.sleep(0.05)  # a slow policy, so an answer is always waiting
                shadow.send(shadow.recv(1)[0])
        assert isinstance(caught.value, TimeoutError) == (fault != "kill")
        assert_recovers(envs)
    assert_gone(rig.pids())


@pytest.mark.parametrize("fault", ["hang", "freeze"])
def test_reset_works_after_an_interrupted_step(workers, rig, ctrl_c, fault):
    def interrupt():
        wait_until(lambda: rig.copies(fault))
        os.kill(os.getpid(), signal.SIGINT)

    with sn.make_vec(rig.factories(2), **workers) as envs:
        envs.reset(seed=0)
        rig.plant(0, "step", "dawdle")  # its reply comes after the interrupt
        rig.plant(1, "step", fault)
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            step(envs)
        with promptly():
            assert_recovers(envs)
    assert_gone(rig.pids())


def test_no_timeout_grows_with_the_copies_on_a_worker(workers, rig, monkeypatch):
    options = {**workers, "num_workers": 1, "step_timeout": 1}
    with sn.make_vec(rig.factories(100), **options) as envs:
        envs.reset(seed=0)
        os.kill(*rig.pids(), signal.SIGSTOP)  # so that it never says which copy it is in
        with promptly(), pytest.raises(TimeoutError, match="step of copies 0 to 99"):
            step(envs)
    monkeypatch.setattr(scheduler, "_OTHER_TIMEOUT", 5)
    rig.plant(3, "build", "hang")
    with promptly(), pytest.raises(TimeoutError, match="construction of copy 3 "):
        sn.make_vec(rig.factories(100), **options)
    assert_gone(rig.pids())


def test_a_coarse_clock_blames_the_right_copy(rig):
    def coarse(factory):
        time.monotonic = lambda: 1.0  # in the worker
        return factory()

    with sn.make_vec([partial(coarse, each) for each in rig.factories(3)], num_workers=1) as envs:
        envs.reset()
        rig.plant(2, "step", "exit")
        with pytest.raises(sn.WorkerError, match="while running copy 2"):
            step(envs)
