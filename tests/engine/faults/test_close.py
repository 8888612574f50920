"""`close` reaches every env once, whatever came before, and returns."""

import gc

import numpy as np
import pytest

import supersuit_next as sn
from tests.engine.faults.helpers import assert_gone, promptly, step, wait_until


def test_twice_and_use_afterwards(backend, rig):
    envs = sn.make_vec(rig.factories(3), with_state=True, **backend)
    envs.reset(seed=0)
    actions = np.zeros(envs.num_envs, int)
    envs.step_async(actions)
    envs.close()
    envs.close()
    assert envs.closed
    assert rig.copies("closed") == [0, 1, 2]
    for use in (
        envs.reset,
        lambda: envs.reset(options={"reset_mask": envs.row_copies == 0}),
        lambda: envs.step(actions),
        envs.step_wait,
        lambda: envs.send(actions),
        envs.recv,
        envs.render,
        envs.state,
        envs.final_state,
        envs.action_masks,
        lambda: envs.call("poke"),
        lambda: envs.get_attr("length"),
        lambda: envs.set_attr("length", 1),
        lambda: envs.set_autoreset_options(None),
    ):
        with pytest.raises(sn.VecEnvError, match="is closed"):
            use()
    assert_gone(rig.pids())


def test_after_an_error_and_with_an_error(backend, rig):
    envs = sn.make_vec(rig.factories(4), **backend)
    envs.reset(seed=0)
    rig.plant(1, "step", "raise")
    with pytest.raises(sn.EnvError):
        step(envs)
    rig.plant(0, "close", "raise")
    with pytest.raises(sn.EnvError, match=r"Copy 0 raised KeyError in close\(\)"):
        envs.close()
    envs.close()
    assert rig.copies("closed") == [0, 1, 2, 3]
    assert_gone(rig.pids())


def test_while_a_step_hangs(workers, rig):
    envs = sn.make_vec(rig.factories(4), **workers)
    envs.reset(seed=0)
    rig.plant(2, "step", "freeze")
    envs.send(np.zeros(envs.num_envs, int))
    wait_until(lambda: rig.copies("freeze"))
    with promptly():
        envs.close()
    assert rig.copies("closed") == [0, 1]
    assert_gone(rig.pids())


def test_when_closing_hangs_or_crashes(workers, rig, caplog):
    envs = sn.make_vec(rig.factories(2), **workers)
    rig.plant(0, "close", "freeze")
    rig.plant(1, "close", "segfault")
    with promptly():
        envs.close(timeout=1)
    assert "copy 0 did not close" in caplog.text
    assert_gone(rig.pids())


def test_a_forgotten_vector_env_closes_itself(workers, rig):
    sn.make_vec(rig.factories(2), **workers).reset()
    gc.collect()
    assert rig.copies("closed") == [0, 1]
    assert_gone(rig.pids())
