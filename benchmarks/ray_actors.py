"""Ray actors beside local workers, on a Ray of this machine.

python -m benchmarks.ray_actors [cost] [break_even] [scaling] [pistonball]
"""

import contextlib
import os
import sys
import time
from functools import partial

import supersuit_next as sn
from benchmarks.timing import print_table, time_interleaved
from benchmarks.workloads import WORKLOADS, Idle
from tests.local_ray import local_ray

RIVALS = {"local workers": {}, "Ray actors": {"backend": "ray"}}
SLEEP = 0.02


class Slow(Idle):
    """Takes `seconds` for a step: asleep, as if it waited for a simulator, or else computing."""

    def __init__(self, seconds, asleep):
        super().__init__(4, (16,))
        self._seconds, self._asleep = seconds, asleep

    def step(self, actions):
        if self._asleep:
            time.sleep(self._seconds)
        else:
            end = time.thread_time() + self._seconds
            while time.thread_time() < end:
                pass
        return super().step(actions)


@contextlib.contextmanager
def running(factory, copies, workers, rivals=RIVALS):
    """Gives each rival's vector env, and a function that steps it."""
    with contextlib.ExitStack() as stack:
        made, steps = {}, {}
        for name, options in rivals.items():
            options = {"num_workers": workers, "autoreset_mode": "SameStep", **options}
            made[name] = envs = stack.enter_context(sn.make_vec(factory, copies, **options))
            envs.reset(seed=0)
            envs.action_space.seed(0)
            steps[name] = partial(envs.step, envs.action_space.sample())
        yield made, steps


def cost():
    """Milliseconds per step of envs that do no work, on 2 workers."""
    rows = []
    for name, (copies, factory) in WORKLOADS.items():
        with running(factory, copies, 2) as (_, steps):
            times = time_interleaved(steps, round_seconds=0.1)
        rows.append([name, *(f"{each * 1e3:.2f}" for each in times.values())])
    print_table(["workload", *RIVALS], rows)


def break_even():
    """The speed of 2 copies that compute, on 2 workers, as a multiple of that in this process."""
    rows = []
    rivals = {"this process": {"num_workers": 0}, **RIVALS}
    with running(partial(Slow, 0.0, asleep=False), 2, 2, rivals) as (made, steps):
        for milliseconds in (0.25, 0.5, 1, 2, 5, 20):
            for envs in made.values():
                envs.set_attr("_seconds", milliseconds / 1e3)
            here, *others = time_interleaved(steps, rounds=11, round_seconds=0.1).values()
            rows.append([f"{milliseconds:g} ms", *(f"{here / each:.2f}x" for each in others)])
    print_table(["env step", *RIVALS], rows)


def scaling():
    """The share of the ideal speed, with one copy per worker that sleeps for 20 ms a step."""
    rows = []
    for workers in (1, 4, 8, 16):
        with (
            running(partial(Slow, SLEEP, asleep=True), workers, workers) as (made, steps),
            bare_actors(workers) as bare,
        ):
            times = time_interleaved({**steps, "bare": bare}, rounds=7, round_seconds=0.15)
            began = time.process_time()
            for _ in range(25):
                steps["Ray actors"]()
            driver = (time.process_time() - began) / 25 / workers
            times["first-ready"] = first_ready(made["Ray actors"])
        shares = [f"{SLEEP / each:.0%}" for each in times.values()]
        rows.append([workers, *shares, f"{driver * 1e3:.2f} ms"])
    print_table(["workers", *RIVALS, "bare Ray", "Ray, send/recv", "driver CPU per call"], rows)


@contextlib.contextmanager
def bare_actors(count):
    """A step of actors that only sleep, with none of this library: the best that Ray allows."""
    import ray

    @ray.remote(num_cpus=0, enable_task_events=False)
    class Sleeper:
        def step(self, data):
            time.sleep(SLEEP)
            return data

    actors = [Sleeper.remote() for _ in range(count)]

    def step():
        return ray.get([actor.step.remote(b"actions") for actor in actors])

    try:
        step()
        yield step
    finally:
        for actor in actors:
            ray.kill(actor)


def first_ready(envs, seconds=2.0):
    """Seconds per step of each copy, if each is sent on as soon as it is back."""
    actions, rows = envs.action_space.sample(), 0
    began = time.perf_counter()
    envs.send(actions)
    while time.perf_counter() - began < seconds:
        ready = envs.recv().rows
        envs.send(actions[ready], ready)
        rows += len(ready)
    rows += len(envs.recv(envs.num_copies).rows)
    return (time.perf_counter() - began) / (rows / envs.num_envs)


def pistonball():
    """Milliseconds per step of pistonball, whose observations are 3.3 MB a copy, on 2 workers."""
    from pettingzoo.butterfly import pistonball_v6

    rows = []
    # With no render_mode it never redraws the screen that its observations are cut from.
    for copies, render_mode in ((2, "rgb_array"), (8, "rgb_array"), (16, "rgb_array"), (8, None)):
        factory = partial(pistonball_v6.parallel_env, render_mode=render_mode)
        with running(factory, copies, 2) as (_, steps):
            local, actors = time_interleaved(steps, rounds=9, round_seconds=0.3).values()
        name = copies if render_mode else f"{copies}, not drawn"
        rows.append([name, f"{local * 1e3:.1f}", f"{actors * 1e3:.1f}", f"{local / actors:.2f}x"])
    print_table(["copies", *RIVALS, "Ray's speed"], rows)


def main():
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    parts = {part.__name__: part for part in (cost, break_even, scaling, pistonball)}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    with local_ray(num_cpus=16 if scaling in chosen else 2, log_to_driver=False):
        for part in chosen:
            print(part.__doc__, end="\n\n")
            part()


if __name__ == "__main__":
    main()
