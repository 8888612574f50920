"""What a seed for every game costs, and `resumable=True`: python -m benchmarks.resuming"""

import argparse
import os
import pickle
import statistics
import time
import timeit
from functools import partial
from itertools import pairwise
from pathlib import Path

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

import ale_py
import psutil
from mpe2 import simple_spread_v4
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import knights_archers_zombies_v11
from pettingzoo.sisl import pursuit_v6
from pettingzoo.sisl.pursuit.utils.controllers import SingleActionPolicy

import supersuit_next as sn
from benchmarks.rivals import Rivals
from benchmarks.soak import Walk
from benchmarks.timing import print_table, time_runs

# A slow env to replay. Pursuit never asks this controller to act, but is not batched with one.
UNBATCHED_PURSUIT = partial(pursuit_v6.parallel_env, pursuer_controller=SingleActionPolicy(4))
ENVS = {  # name: (copies, factory, the steps after which it is saved)
    "knights_archers_zombies": (4, knights_archers_zombies_v11.parallel_env, 100),
    "pursuit, direct drive": (4, UNBATCHED_PURSUIT, 250),
    "pursuit, batched": (4, pursuit_v6.parallel_env, 250),
    "simple_spread, batched": (16, simple_spread_v4.parallel_env, 12),
    "simple_spread, more": (256, simple_spread_v4.parallel_env, 12),
    "simple_spread, many": (4096, simple_spread_v4.parallel_env, 12),
}


def timed(call):
    began = time.perf_counter()
    return call(), f"{(time.perf_counter() - began) * 1e3:,.0f}"


def measure(copies, factory, steps, rounds):
    make = partial(sn.make_vec, factory, copies, resumable=True)
    with Rivals(factory, copies) as rivals, make() as other:
        # Each game has a seed of its own in the last two, so those play the very same games.
        each = {"seeded once": {"reseed_episodes": False}, "default": {}, "on": {"resumable": True}}
        ways = {name: rivals.ours(**options) for name, options in each.items()}
        seconds = time_runs(ways, 26, rounds=rounds)
        step = rivals.stepping(envs := make())
        for _ in range(steps):
            step()
        state, saving = timed(envs.state_dict)
        _, loading = timed(lambda: other.load_state_dict(state, on_mismatch="truncate"))
    costs = [f"{seconds[way] / seconds[base] - 1:+.0%}" for base, way in pairwise(seconds)]
    return [copies, *costs, steps, f"{len(pickle.dumps(state)) / 1e3:,.0f}", saving, loading]


def growth(steps):
    """The MiB by which this process grows after the first quarter of so many steps of 8 copies."""
    with sn.make_vec(Walk, 8, resumable=True) as envs:
        envs.reset(seed=0)
        sizes = []
        for _ in range(4):
            for _ in range(steps // 4 // 8):
                envs.step([0] * envs.num_envs)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes[-1] - sizes[0]


def atari_reset_ms(seeded, rounds):
    """The median milliseconds of a reset of Atari's pong, which loads its ROM again for a seed."""
    env = pong_v3.parallel_env(auto_rom_install_path=Path(ale_py.__file__).parent)
    env.reset(seed=0)
    reset = partial(env.reset, seed=1 if seeded else None)
    return 1e3 * statistics.median(timeit.repeat(reset, number=1, repeat=rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--steps", type=int, default=1_000_000, help="for the check of memory")
    arguments = parser.parse_args()
    header = ["env", "copies", "a seed per game", "resumable", "saved at step"]
    rows = [[name, *measure(*each, arguments.rounds)] for name, each in ENVS.items()]
    print_table([*header, "kB", "ms to save", "ms to load"], rows)
    seeded, unseeded = (atari_reset_ms(each, arguments.rounds) for each in (True, False))
    print(f"A reset of Atari's pong takes {seeded:.0f} ms with a seed, and {unseeded:.0f} without.")
    print(f"Memory grew by {growth(arguments.steps):.1f} MiB in {arguments.steps:,} steps.")


if __name__ == "__main__":
    main()
