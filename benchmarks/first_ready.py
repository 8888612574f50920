"""First-ready stepping beside lockstep, on uneven steps: python -m benchmarks.first_ready"""

import time
from functools import partial

import numpy as np

import supersuit_next as sn
from benchmarks.timing import print_table
from benchmarks.workloads import Uneven

SETUPS = {  # name: (copies, workers, copies per recv, whether a step sleeps rather than computes)
    "computing: 4 copies, 2 workers": (4, 2, 1, False),
    "waiting: 16 copies, 8 workers": (16, 8, 4, True),
}
ROUNDS, ROUND_SECONDS = 6, 1.5


def lockstep(envs):
    """The steps of single copies that a round gets done, and the seconds that it takes."""
    actions, steps, began = np.zeros(envs.num_envs, int), 0, time.perf_counter()
    while time.perf_counter() - began < ROUND_SECONDS:
        envs.step(actions)
        steps += envs.num_copies
    return steps, time.perf_counter() - began


def first_ready(envs, count):
    """Likewise. The round includes the wait for the last copies."""
    actions, steps, began = np.zeros(envs.num_envs, int), 0, time.perf_counter()
    envs.send(actions)
    while time.perf_counter() - began < ROUND_SECONDS:
        rows = envs.recv(count).rows
        envs.send(actions[rows], rows)
        steps += count
    envs.recv(envs.num_copies)
    return steps + envs.num_copies, time.perf_counter() - began


def main():
    rows = []
    for name, (copies, workers, count, sleeps) in SETUPS.items():
        with sn.make_vec(partial(Uneven, sleeps), copies, num_workers=workers) as envs:
            envs.reset(seed=0)
            rounds = [(lockstep(envs), first_ready(envs, count)) for _ in range(ROUNDS)]
        # Totals, not medians: the rare slow steps are the point.
        slow, quick = (steps / seconds for steps, seconds in np.sum(rounds, axis=0))
        rows.append([name, f"{slow:,.0f}", f"{quick:,.0f}", f"{quick / slow:.2f}x"])
    print_table(["copy steps per second", "lockstep", "first-ready", "ratio (floor 1.5)"], rows)


if __name__ == "__main__":
    main()
