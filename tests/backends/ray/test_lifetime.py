"""Nodes and drivers come and go, and no actor is left behind."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import supersuit_next as sn
from tests.backends.ray.helpers import FRAME, ON_RAY, actors, assert_no_actors
from tests.engine.faults.helpers import Shadow, assert_gone, promptly, step, wait_until
from tests.local_ray import second_node
from tests.toys import Toy

PRELUDE = """
import os, signal, sys, time
import ray
import supersuit_next as sn
from tests.engine.faults.envs import Rig

rig = Rig(sys.argv[1])
envs = sn.make_vec(rig.factories(1), num_workers=1, backend="ray")  # joins RAY_ADDRESS
envs.reset()
"""


def drive(rig, code):
    """Run a script on the tests' Ray."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(rig.folder)]
    root = Path(__file__).parents[3]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)


def test_a_node_is_lost_mid_run(ray, rig):
    frames = {"observation_space": FRAME}
    with second_node(num_cpus=1) as remove:
        near = ray.get_runtime_context().get_node_id()
        (far,) = {node["NodeID"] for node in ray.nodes() if node["Alive"]} - {near}
        # The second node has room for one of the actors, and the other spills to the head.
        prefer = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            far, soft=True, _spill_on_unavailable=True
        )
        options = {"on_failure": "restart", "ray_options": {"scheduling_strategy": prefer}}
        with sn.make_vec(rig.factories(2, **frames), **options, **ON_RAY) as envs:
            nodes = {a["Pid"]: a["Address"]["NodeID"] for a in actors(ray) if a["State"] == "ALIVE"}
            pids = envs.call("pid")
            assert {nodes[pid] for pid in pids} == {near, far}
            lost = [nodes[pid] for pid in pids].index(far)
            shadow = Shadow(envs, **frames)
            shadow.reset(seed=0)
            shadow.play(8)
            shadow.play_until(lambda: shadow.games[lost].live)
            remove()
            assert_gone([pids[lost]])
            shadow.step(restarted=[lost])
            shadow.play(8)
            assert shadow.cut_short == 1
            assert envs.call("pid")[1 - lost] == pids[1 - lost]
    assert_no_actors(ray)


def test_a_lost_actor_that_cannot_be_placed_again(ray, rig):
    group = ray.util.placement_group([{"CPU": 1}])
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    options = {"ray_options": {"scheduling_strategy": strategy}, "on_failure": "restart"}
    with sn.make_vec(rig.factories(1), **options, **ON_RAY) as envs:
        envs.reset()
        backend = (
            envs._engine._supervisor.workers._backend
        )  # the first start needed the longer wait
        backend._plan = backend._plan._replace(start_timeout=0.5)
        ray.util.remove_placement_group(group)
        assert_gone(rig.pids())
        for call in (lambda: step(envs), envs.reset):
            with promptly(), pytest.raises(sn.WorkerError, match="did not start 1 of the 1"):
                call()
    assert_no_actors(ray)


def test_a_dead_actors_error_says_what_ray_knows_and_its_simulator_ends(ray, rig):
    class Simulated(Toy):
        def launch(self):
            self.simulator = subprocess.Popen(["sleep", "600"])
            return os.getpid(), self.simulator.pid

    with sn.make_vec(Simulated, **ON_RAY) as envs:
        envs.reset()
        (pids,) = envs.call("launch")
        os.kill(pids[0], signal.SIGKILL)
        wait_until(lambda: all(actor["State"] == "DEAD" for actor in actors(ray)))
        with pytest.raises(sn.WorkerError, match=rf"(?s)copy 0 died.*pid: {pids[0]}"):
            step(envs)
        assert_gone(pids)
    assert_no_actors(ray)


def test_a_driver_that_shuts_ray_down_first_and_then_forgets_to_close(ray, rig):
    done = drive(
        rig,
        """
        other = sn.make_vec(rig.factories(1), num_workers=1, backend="ray")
        other.reset()
        other.step_async(other.action_space.sample())
        ray.shutdown()
        print("quiet from here", file=sys.stderr)
        other.close()
        for call in (lambda: envs.step(envs.action_space.sample()), envs.reset):
            try:
                call()
            except sn.VecEnvError as error:
                print(error)
        assert not ray.is_initialized()
        ray.init(os.environ["RAY_ADDRESS"], logging_level="error")
        envs.reset()
        """,
    )
    assert done.returncode == 0, done.stderr
    assert "ended with ray.shutdown()" in done.stdout and "needs a running Ray" in done.stdout
    assert done.stderr.endswith("quiet from here\n")
    assert (rig.copies("built"), rig.copies("closed")) == ([0, 0, 0], [0])
    assert_gone(rig.pids())
    assert_no_actors(ray)  # and the cluster that it joined is still there to ask


def test_a_driver_that_is_killed_frees_a_hung_actor(ray, rig):
    rig.plant(0, "step", "freeze")
    done = drive(
        rig,
        """
        envs.step_async(envs.action_space.sample())
        while not rig.copies("freeze"):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert_gone(rig.pids())
    assert_no_actors(ray)
