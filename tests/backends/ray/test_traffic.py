"""What passes between the driver and its actors."""

import time
from functools import partial
from unittest import mock

import numpy as np
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next._backends.ray.pool import Actors
from supersuit_next._shard.commands import Build, Reply
from tests.backends.ray.helpers import FRAME, ON_RAY
from tests.engine.faults.helpers import wait_until
from tests.reference import compare
from tests.toys import Toy


def test_a_step_is_one_call_per_actor_and_large_results_are_the_callers(ray):
    space = spaces.Dict(near=FRAME, health=spaces.Box(0, 1, (2,)), far=FRAME)
    factory = partial(
        Toy, 3, (3, 6), "random", space, info=lambda env, agent: {"map": np.full(2**15, env.t)}
    )
    with sn.make_vec(factory, 3, autoreset_mode="SameStep", step_timeout=60, **ON_RAY) as envs:
        games = compare(envs, factory, 15)
        assert all(game.games > 1 for game in games)

        def count(owner, name):
            return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

        with (
            count(ray.actor.ActorMethod, "remote") as calls,
            count(ray.remote_function.RemoteFunction, "options") as tasks,
        ):
            for _ in range(10):
                observations, *_, infos = envs.step(envs.action_space.sample())
        assert (calls.call_count, tasks.call_count) == (20, 0)
        # Arrays in Ray's object store are read-only, and would pin its memory.
        assert observations["far"].flags.writeable and infos["map"].flags.writeable


def test_an_interrupt_ends_a_forgotten_command_and_no_other(ray, rig):
    def answers():
        backend.interrupt(0)
        found.extend(answer for _, answer in backend.receive(0.05))
        return found

    found = []
    rig.plant(0, "build", "hang")
    backend = Actors(2, 1, None, None)
    try:
        backend.send(0, Build([0], rig.factories(1), {}))
        wait_until(lambda: rig.copies("hang"))
        backend.forget()
        # Interrupts keep coming while this one runs.
        backend.send(0, Build([1], [None, lambda: time.sleep(1) or Toy()], {}))
        wait_until(answers)
    finally:
        backend.close()
    (reply,) = found
    assert isinstance(reply, Reply) and list(reply.values) == [1]
