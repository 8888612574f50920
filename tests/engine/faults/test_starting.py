"""Workers start from wherever users run Python."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_client.manager import start_new_kernel

import supersuit_next as sn
from tests.engine.faults.helpers import (
    PATIENCE,
    PRELUDE,
    Shadow,
    assert_gone,
    run,
    run_trial,
    wait_until,
)


def test_a_script_with_no_guard(tmp_path):
    """Its classes, its `sys.path`, its registered envs and its interpreter flags all arrive."""
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "mine.py").write_text(
        "from tests.engine.faults.envs import Plain\nclass Mine(Plain): pass"
    )
    code = """
        import enum, gymnasium, pettingzoo
        print("ran")
        sys.path.append("elsewhere")
        import mine

        class Mood(enum.Enum):
            GOOD = 1

        class Here(Plain):
            def mood(self):
                return Mood.GOOD

        class Pole(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)

        pettingzoo.register("parallel", "here-v0", entry_point=Here)
        pettingzoo.register("parallel", "named-v0", entry_point="__main__:Here")
        gymnasium.register("Pole-v0", entry_point=Pole)
        gymnasium.register("Named-v0", entry_point="__main__:Pole")
        sources = [
            Here,
            Here(),
            "here-v0",
            "named-v0",
            lambda: pettingzoo.make("parallel", "named-v0"),
            mine.Mine,
        ]
        with sn.make_vec(sources, num_workers=1) as envs:
            print(envs.call("mood", copies=range(5)) == (Mood.GOOD,) * 5)
            for name in ("Pole-v0", "Named-v0"):
                print(*envs.call("run", lambda: type(gymnasium.make(name).unwrapped), copies=0))
            print(*envs.call("run", lambda: sys.flags.utf8_mode, copies=0))
            assert_recovers(envs)
    """
    lines = run(tmp_path, code, "-X", "utf8").splitlines()
    assert lines == ["ran", "True", "<class '__main__.Pole'>", "<class '__main__.Pole'>", "1"]


def test_python_dash_c_after_torch_has_started_threads(tmp_path):
    """A forked worker would hang in its first product. Ours also keep to one thread."""
    code = """
        import psutil, torch
        torch.set_num_threads(2)
        torch.ones(500, 500) @ torch.ones(500, 500)
        assert psutil.Process().num_threads() > 1

        def work():
            np.ones((500, 500)) @ np.ones((500, 500))
            total = (torch.ones(500, 500) @ torch.ones(500, 500)).sum()
            native = psutil.Process().num_threads() - threading.active_count()
            return int(total), torch.get_num_threads(), native, os.environ["NUMEXPR_NUM_THREADS"]

        os.environ["NUMEXPR_NUM_THREADS"] = "3"
        with sn.make_vec(Plain, num_workers=1) as envs:
            print(*envs.call("run", work)[0], "OMP_NUM_THREADS" in os.environ)
    """
    assert run(tmp_path, code, inline=True) == "125000000 1 0 3 False\n"


def test_a_forked_child_neither_uses_nor_closes_the_workers(tmp_path):
    code = """
        envs = sn.make_vec(rig.factories(2), num_workers=1, on_failure="restart")
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        for closes in (True, False):
            envs.step_async(np.zeros(6, int))
            if not os.fork():
                for use in (envs.step_wait, envs.reset, lambda: step(envs), envs.render):
                    try:
                        use()
                    except sn.VecEnvError as error:
                        print("forked from" in str(error), end=" ")
                if closes:
                    envs.close()
                    with sn.make_vec(Plain, num_workers=1) as own:
                        assert_recovers(own)
                sys.exit()  # which runs the exit handlers
            os.wait()
            print("restarted" in envs.step_wait()[-1])
        assert_recovers(envs)
        print(rig.copies("built"), rig.copies("closed"))
    """
    lines = run(tmp_path, code, "-W", "ignore::DeprecationWarning").splitlines()
    assert lines == ["True True True True False"] * 2 + ["[0, 1] []"]


def test_a_daemon_with_its_standard_streams_closed(tmp_path):
    code = """
        for descriptor in range(3):
            os.close(descriptor)
        with sn.make_vec(Plain, num_workers=1) as envs:
            envs.call("run", lambda: (os.write(1, b"noise" * 99), os.write(2, b"noise" * 99)))
            assert_recovers(envs)
    """
    run(tmp_path, code)


def test_a_daemonic_parent(rig):
    """It may have no `multiprocessing` children, and it ends without running exit handlers."""
    trial = multiprocessing.get_context("spawn").Process(target=run_trial, args=(rig,), daemon=True)
    trial.start()
    trial.join(2 * PATIENCE)
    assert trial.exitcode == 0
    assert len(rig.pids() - {trial.pid}) == 1
    assert_gone(rig.pids())


def test_two_vector_envs_side_by_side_and_one_made_by_a_thread_that_has_ended(rig):
    with ThreadPoolExecutor(1) as pool:
        evaluation = pool.submit(sn.make_vec, rig.factories(2), num_workers=1).result()
    with evaluation, sn.make_vec(rig.factories(3), num_workers=1) as training:
        shadows = [Shadow(training), Shadow(evaluation)]
        for seed, shadow in enumerate(shadows):
            shadow.reset(seed=seed)
        for shadow in shadows * 10:
            shadow.step()
        training.close()
        shadows[1].play(10)
    assert_gone(rig.pids())


@pytest.fixture
def kernel():
    manager, client = start_new_kernel(startup_timeout=2 * PATIENCE)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_jupyter_kernel(kernel, rig):
    manager, client = kernel

    def cell(code, meanwhile=lambda: None):
        """The name of the exception that it raised, if any."""
        request = client.execute(code, stop_on_error=False)
        meanwhile()
        while True:  # a kernel that started slowly still owes replies to the client's greetings
            reply = client.get_shell_msg(timeout=2 * PATIENCE)
            if reply["parent_header"]["msg_id"] == request:
                return reply["content"].get("ename")

    def press_stop():
        wait_until(lambda: rig.copies("hang"))
        manager.interrupt_kernel()

    assert cell(f"{PRELUDE}rig = Rig({str(rig.folder)!r})") is None
    assert cell("class Mine(Faulty):\n    pass") is None
    assert cell("envs = sn.make_vec(lambda: Mine(rig, 0), num_workers=1); envs.reset()") is None
    rig.plant(0, "step", "hang")
    assert cell("step(envs)", press_stop) == "KeyboardInterrupt"
    assert cell("assert_recovers(envs)") is None
    assert rig.copies("built") == [0]

    assert cell("makers = [lambda: Plain(length=i + 1) for i in range(2)]") is None
    assert cell("sn.make_vec(makers)") == "VecEnvValueError"

    os.kill(manager.provisioner.pid, signal.SIGKILL)
    assert_gone(rig.pids())
