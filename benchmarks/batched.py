"""Batched mpe2 beside SuperSuit, JaxMARL and VMAS: python -m benchmarks.batched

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

import supersuit_next as sn
from benchmarks.rivals import Rivals
from benchmarks.timing import print_table, time_runs

SPREAD = simple_spread_v4.parallel_env
GAME = 25  # steps, after which every scenario but one ends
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


def per_step(steps, rounds):
    """The seconds per step, timed over whole games so that the resets count."""
    return time_runs(steps, GAME, rounds=rounds, round_seconds=0.1)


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
        rows.append([copies, *(f"{each * 1e6:,.0f}" for each in t.values())])
    print_table(["µs per step of so many copies", "ours", *peers], rows)


def building(rounds):
    rows = []
    for source in ("spread.parallel_env", "lambda: spread.parallel_env()"):
        figures = subprocess.check_output([sys.executable, "-c", BUILD.format(source)], text=True)
        rows.append([source, *figures.split()[-2:]])
    print_table(["building and resetting 4,096 copies of", "seconds", "MiB"], rows)


def main():
    parts = {part.__name__: part for part in (scenarios, simulators, building)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
