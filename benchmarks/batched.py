"""Batched games beside SuperSuit, JaxMARL and VMAS: python -m benchmarks.batched

JaxMARL and VMAS are timed only if they are installed. They play their own simple_spread, and are
called from Python once a step, with actions that are already in their own arrays.
"""

import argparse
import itertools
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
from mpe2 import simple_spread_v4
from mpe2.all_modules import mpe_environments
from pettingzoo.sisl import pursuit_v6

import supersuit_next as sn
from benchmarks.rivals import Rivals
from benchmarks.timing import print_table, time_interleaved, time_runs

SPREAD = simple_spread_v4.parallel_env
GAME = 25  # steps, after which every scenario but one ends
PURSUIT_GAME = 500
BUILD = """
import psutil, time
from mpe2 import simple_spread_v4 as spread
import supersuit_next as sn
memory = lambda: psutil.Process().memory_info().rss / 2**20
before, began = memory(), time.perf_counter()
envs = sn.make_vec({}, 4096)
envs.reset(seed=0)
print(f"{{time.perf_counter() - began:.2f}} {{memory() - before:,.0f}}")
"""
# One whole game, and the reset after it. The first env pays for the imports.
PURSUIT_AT_SCALE = """
import numpy as np, psutil, time
import supersuit_next as sn
memory = lambda: psutil.Process().memory_info().rss / 2**10
make = lambda copies: sn.make_vec("sisl/pursuit-v6", copies, env_kwargs={{"max_cycles": 100}})
make(1).reset(seed=0)
before, began = memory(), time.perf_counter()
envs = make({0})
envs.reset(seed=0)
built, rng = time.perf_counter(), np.random.default_rng(0)
for _ in range(101):
    result = envs.step(rng.integers(5, size=envs.num_envs))
figures = (built - began) * 1e6, (time.perf_counter() - built) * 1e6 / 101, memory() - before
print(*(f"{{each / {0}:,.0f}}" for each in figures))
"""


def per_step(steps, rounds):
    """The seconds per step, timed over whole games so that the resets count."""
    return time_runs(steps, GAME, rounds=rounds, round_seconds=0.1)


def repeat(step, count):
    for _ in range(count):
        step()


def padded(library, module):
    """The env as a SuperSuit script makes it, where its agents are unequal."""
    env = module.parallel_env()
    for spaces, pad in [
        (env.observation_space, library.pad_observations_v0),
        (env.action_space, library.pad_action_space_v0),
    ]:
        if any(spaces(agent) != spaces(env.possible_agents[0]) for agent in env.possible_agents):
            env = pad(env)
    return env


def scenarios(rounds):
    import supersuit

    cases = [("simple_spread", simple_spread_v4, copies) for copies in (1, 16, 256)]
    others = {name[4:].rsplit("_v")[0]: each for name, each in mpe_environments.items()}
    cases += [(name, each, 16) for name, each in others.items() if each is not simple_spread_v4]
    rows = []
    for name, module, copies in cases:
        with Rivals(partial(padded, supersuit, module), copies) as rivals:
            ours = partial(sn.make_vec, module, copies, pad=True)
            steps = {"SuperSuit": rivals.supersuit(), "ours": rivals.stepping(ours())}
            if copies == 1:  # an instance that its caller keeps is driven directly
                kept = module.parallel_env()
                steps["direct"] = rivals.stepping(sn.pettingzoo_env_to_vec_env(kept))
            t = per_step(steps, rounds)
        cells = [f"{t[each] * 1e6:,.0f}" if each in t else "" for each in ("SuperSuit", "direct")]
        ratio = f"{t['SuperSuit'] / t['ours']:.0f}x"
        rows.append([name, copies, *cells, f"{t['ours'] * 1e6:,.0f}", ratio])
    print_table(["µs per step", "copies", "SuperSuit", "direct drive", "batched", "ratio"], rows)


def pursuit(rounds):
    """Each round of ours is a whole game and its reset.

    SuperSuit would take minutes over one, so it plays a few steps a round, and pays for no reset.
    """
    with Rivals(pursuit_v6.parallel_env, 16) as rivals:
        runs = {"SuperSuit": (rivals.supersuit(), 4), "ours": (rivals.ours(), PURSUIT_GAME + 1)}
        calls = {name: partial(repeat, *run) for name, run in runs.items()}
        seconds = time_interleaved(calls, rounds=rounds, round_seconds=0)
    t = {name: seconds[name] / count for name, (_, count) in runs.items()}
    cells = [f"{each * 1e6:,.0f}" for each in t.values()]
    ratio = f"{t['SuperSuit'] / t['ours']:.0f}x"
    print_table(["µs per step", *t, "ratio"], [["pursuit, 16 copies", *cells, ratio]])


def pursuit_at_scale(rounds):
    rows = [[f"{n:,}", *figures_of(PURSUIT_AT_SCALE.format(n), 3)] for n in (100, 1000, 10_000)]
    header = ["µs to build and reset a copy", "µs to step a copy", "KiB a copy"]
    print_table(["copies of pursuit", *header], rows)


def figures_of(script, count):
    """The last words that a script prints, in a process of its own."""
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()[-count:]


def jaxmarl_step(copies):
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3")
    moves = jax.numpy.asarray(np.random.default_rng(0).integers(5, size=(3, copies)))
    actions = dict(zip(env.agents, moves, strict=True))

    @jax.jit
    def advance(key, state, actions):  # its `step` resets finished games
        keys = jax.random.split(key, copies + 1)
        return keys[0], *jax.vmap(env.step)(keys[1:], state, actions)

    key = jax.random.key(0)
    carry = [key, jax.vmap(env.reset)(jax.random.split(key, copies))[1]]

    def step():
        carry[0], observations, carry[1], *_ = advance(*carry, actions)
        jax.block_until_ready(observations)

    return step


def vmas_step(copies):
    import torch
    import vmas

    env = vmas.make_env("simple_spread", copies, continuous_actions=False)
    actions, steps = list(torch.randint(5, (3, copies, 1))), itertools.count(1)

    def step():
        env.step(actions)
        if next(steps) % GAME == 0:
            env.reset()

    return step


def simulators(rounds):
    peers = {"JaxMARL": jaxmarl_step, "VMAS": vmas_step}
    peers = {name: make for name, make in peers.items() if find_spec(name.lower())}
    rows = []
    for copies in (16, 256, 4096):
        with Rivals(SPREAD, copies) as rivals:
            steps = {"ours": rivals.ours()} | {name: make(copies) for name, make in peers.items()}
            t = per_step(steps, rounds)
        cells = [f"{each * 1e6:,.0f}" for each in t.values()]
        ratios = [f"{t[name] / t['ours']:.2f}x" for name in peers]
        rows.append([f"simple_spread, {copies:,} copies", *cells, *ratios])
    print_table(["µs per step", "ours", *peers, *(f"over {name}" for name in peers)], rows)


def building(rounds):
    rows = []
    for source in ("spread.parallel_env", "lambda: spread.parallel_env()"):
        rows.append([source, *figures_of(BUILD.format(source), 2)])
    print_table(["building and resetting 4,096 copies of", "seconds", "MiB"], rows)


def main():
    every = scenarios, pursuit, pursuit_at_scale, simulators, building
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
