"""A KeyboardInterrupt at any moment leaves a vector env that `reset` mends, and no process."""

import os
import signal

import pytest

import supersuit_next as sn
from tests.engine.faults.helpers import Shadow, assert_gone, finish, launch, run, wait_until

# A timer's signal is as asynchronous as Ctrl-C, and can be aimed to within microseconds.
STORM = """
    import gc, logging, random, psutil
    logging.disable()
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    chance = random.Random(0)
    sys.unraisablehook = lambda dropped: None  # Python drops an interrupt that hits a destructor

    def interrupted(work, within):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, within))
            work()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            return True
        return False

    def timed(work):
        began = time.monotonic()
        work()
        return time.monotonic() - began
"""


def test_ctrl_c_to_the_whole_group(rig):
    code = """
        envs = sn.make_vec(rig.factories(4), num_workers=2)
        envs.reset(seed=0)
        rig.plant(0, "step", "dawdle")
        rig.plant(2, "step", "hang")
        try:
            step(envs)
        except KeyboardInterrupt:
            print("interrupted")
        assert_recovers(envs)
        envs.close()
    """
    script = launch(rig.folder, code)
    wait_until(lambda: rig.copies("hang") and rig.copies("dawdle"))
    for pid in rig.pids():  # as from a tool that signals every descendant
        os.kill(pid, signal.SIGINT)
    os.killpg(script.pid, signal.SIGINT)
    assert finish(script) == ("interrupted\n", "")
    assert rig.copies("built") == rig.copies("closed") == [0, 1, 2, 3]
    assert_gone(rig.pids())


def test_a_schedulers_sigusr1_does_not_cut_a_step_short(rig):
    with sn.make_vec(rig.factories(2), num_workers=1) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        rig.plant(0, "step", "dawdle")
        shadow.send([0, 1])
        wait_until(lambda: rig.copies("dawdle"))
        os.kill(*rig.pids(), signal.SIGUSR1)
        shadow.recv(2)
        shadow.play(5)


@pytest.mark.parametrize("workers", [0, 2])
def test_at_random_moments_of_a_run(tmp_path, workers):
    code = f"""
    from gymnasium import spaces
    toy = dict(observation_space=spaces.Box(0, 255, (2100,), np.uint8))
    envs = sn.make_vec(
        rig.factories(2, **toy),
        num_workers={workers},
        on_failure={"restart" if workers else "raise"!r},
        max_restarts=10**6,
        autoreset_mode="SameStep",
        autoreset_options=lambda copy, episode: None,
    )

    def work():
        envs.reset()
        step(envs)
        if envs.num_workers:
            rig.plant(1, "step", "raise")
        step(envs)
        envs.call("poke")
        envs.send(np.zeros(6, int))
        envs.recv(1)

    seconds, count = min(timed(work) for _ in range(5)), 0
    while count < 60:
        count += interrupted(work, seconds)
        if chance.random() < 0.3:  # or else the recovery is what is interrupted next
            envs.reset()
            rig.plant(1, "step", "ok")
            shadow = Shadow(envs, **toy)
            shadow.reset(seed=count)
            shadow.play(2)
    envs.close()
    print(psutil.Process().children())
    """
    assert run(tmp_path, STORM + code) == "[]\n"


def test_at_random_moments_of_construction_rebuilding_and_closing(tmp_path):
    code = """
    from supersuit_next._backends.inheritance import export_inheritance

    def work():
        with sn.make_vec(rig.factories(1), num_workers=1, on_failure="restart") as envs:
            envs.reset()
            rig.plant(0, "step", "kill")
            step(envs)

    me = psutil.Process()
    seconds, descriptors = timed(work), me.num_fds()
    starting = timed(export_inheritance) + 0.005  # until the worker has been spawned
    count = 0
    for within in [starting] * 3 + [seconds] * 3:
        count += interrupted(work, within)
        gc.collect()
        assert (me.children(), me.num_fds()) == ([], descriptors), me.children()
    print(count)
    """
    assert int(run(tmp_path, STORM + code)) > 0
