"""However the caller ends, nothing that it started outlives it."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import supersuit_next as sn
from supersuit_next._backends.processes import system
from tests.engine.faults.helpers import (
    Shadow,
    assert_gone,
    assert_recovers,
    finish,
    launch,
    promptly,
    running,
    step,
    wait_until,
)

HUNG_SCRIPT = """
    from supersuit_next._backends.processes import system
    system.LINUX = {linux}
    envs = sn.make_vec(rig.factories(2), num_workers=2)
    envs.reset()
    print(*envs.call("start_simulator"))
    rig.plant(1, "step", "{fault}")
    envs.step_async(np.zeros(6, int))
    wait_until(lambda: rig.copies("{fault}"))
    {ending}
"""


@pytest.mark.parametrize(
    ("ending", "fault", "linux", "closed"),
    [
        ("pass", "hang", True, [0, 1]),
        ("raise KeyError('the end')", "freeze", True, [0]),
        ("os.kill(os.getpid(), signal.SIGKILL)", "freeze", True, []),
        ("os.kill(os.getpid(), signal.SIGKILL)", "freeze", False, []),
    ],
    ids=["ends", "raises", "killed", "killed-portable"],
)
def test_a_script_that_never_closes_while_an_env_hangs(rig, ending, fault, linux, closed):
    script = launch(rig.folder, HUNG_SCRIPT.format(ending=ending, fault=fault, linux=linux))
    out, err = finish(script)
    simulators = [int(word) for word in out.split()]
    assert len(simulators) == len(rig.pids()) == 2, err
    assert_gone([*simulators, *rig.pids()])
    assert rig.copies("closed") == closed
    assert err.count("Traceback") == err.count("KeyError: 'the end'") == ("raise" in ending)
    assert "Warning" not in err


def test_a_forked_child_does_not_keep_the_workers_alive(rig):
    code = """
        envs = sn.make_vec(rig.factories(1), num_workers=1)
        if child := os.fork():
            print(child)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)
    """
    script = launch(rig.folder, code)
    child = int(script.stdout.readline())
    try:
        assert_gone(rig.pids())
        assert running(child)
    finally:
        os.kill(child, signal.SIGKILL)
        finish(script)


def test_the_caller_is_killed_while_a_worker_starts(rig):
    code = """
        from supersuit_next._backends.processes.pool import Processes
        import psutil
        pool = Processes(1, 1)
        print(psutil.Process().children()[0].pid)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    out, err = finish(launch(rig.folder, code))
    assert_gone([int(out)])
    assert not err


def test_a_death_is_seen_although_the_envs_child_holds_the_socket(rig):
    def fork():
        if child := os.fork():
            return child
        signal.pause()

    with sn.make_vec(rig.factories(2), num_workers=2) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        children = envs.call("run", fork)
        rig.plant(1, "step", "kill")
        shadow.send([0, 1])
        with pytest.raises(sn.WorkerError, match="SIGKILL"):
            # The other copy has always answered by the time that the caller looks.
            wait_until(lambda: shadow.send(shadow.recv(1)[0]))
        assert_gone(children[1:])
    assert_gone(children)


def test_an_env_that_calls_sys_exit(rig):
    with sn.make_vec(rig.factories(1), num_workers=1) as envs:
        rig.plant(0, "reset", "quit")
        with promptly(), pytest.raises(sn.WorkerError, match=r"code 3.*reset\(\) rebuilds"):
            envs.reset()


def test_the_portable_path(rig, monkeypatch):
    monkeypatch.setattr(system, "LINUX", False)
    monkeypatch.delattr(os, "memfd_create")
    with sn.make_vec(rig.factories(4), num_workers=2, on_failure="restart", max_restarts=1) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        rig.plant(3, "step", "kill", *["ok"] * 20, "segfault")
        shadow.step(restarted=[2, 3])
        shadow.play(10)
        with pytest.raises(sn.WorkerError, match="SIGSEGV"):
            for _ in range(50):
                step(envs)
        assert_recovers(envs)
    assert_gone(rig.pids())


def test_the_portable_watchdog_holds_neither_the_socket_nor_the_memory(rig, monkeypatch):
    monkeypatch.setattr(system, "LINUX", False)
    with sn.make_vec(rig.factories(1), num_workers=1) as envs:
        (watchdog,) = psutil.Process(*envs.call("pid")).children()
        held = {each.name for each in Path(f"/proc/{watchdog.pid}/fd").iterdir()}
        assert "0" in held
        links = [os.readlink(f"/proc/{watchdog.pid}/fd/{each}") for each in held - {"1", "2"}]
        assert all(link.startswith("pipe:") for link in links), links


def test_a_python_without_memfd_create(workers, rig, monkeypatch, tmp_path):
    """Such as conda-forge's, which Ray's own images have."""
    monkeypatch.delattr(os, "memfd_create")
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.memfd_create\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if workers.get("backend") == "ray":
        workers["ray_options"] = {"runtime_env": {"env_vars": {"PYTHONPATH": str(tmp_path)}}}
    with sn.make_vec(rig.factories(4), step_timeout=1.5, **workers) as envs:
        assert envs.call("run", lambda: hasattr(os, "memfd_create")) == (False,) * 4
        assert_recovers(envs)
        rig.plant(3, "step", "hang")
        envs.reset()
        with pytest.raises(TimeoutError, match="step of copy 3 "):
            step(envs)
