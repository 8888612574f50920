"""A long run under fire: python -m benchmarks.soak

A step is one step of one copy of a three-agent game. Eight copies run on two workers, so a million
steps are 125,000 calls of `envs.step`, with `on_failure="restart"`. In seeded random calls a copy
raises, crashes or hangs, or its worker is killed from outside. Every row of every call is held to
a plain loop, in which a lost copy is truncated on its last observations and then replaced.

Copy 0 never fails, and its worker lives through the whole run, so a leak there would show. Its
neighbours only raise. The command fails if a row differs, or if memory or descriptors grow.

With `--resumable` every fault is a kill, and the loop hears of none: the lost games are replayed.
Its seeds come from a second vector env, which has no faults.
"""

from __future__ import annotations

import argparse
import logging
import os
import random
import signal
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
from gymnasium import spaces
from pettingzoo import ParallelEnv

import supersuit_next as sn
from benchmarks.timing import print_table

COPIES, AGENTS = 8, ("a", "b", "c")
SECOND_WORKER = range(COPIES // 2, COPIES)
MOVES = 4  # the actions that play the game. Those above make the env fail.
ACTION_OF = {"exception": MOVES, "crash": MOVES + 1, "hang": MOVES + 2}
KINDS = ("exception", "crash", "hang", "kill")
MOST_GROWTH = 4.0  # MiB in any one process, after the first tenth of the run
PADDING = [0.0, 0.0]


class Walk(ParallelEnv):
    """A cheap game in which every value depends on the seed and on all earlier actions."""

    def __init__(self):
        self.possible_agents = list(AGENTS)
        self._observations = spaces.Box(0, 2**16, (2,))
        self._actions = spaces.Discrete(MOVES + len(ACTION_OF))

    def observation_space(self, agent):
        return self._observations

    def action_space(self, agent):
        return self._actions

    def pid(self):
        return os.getpid()

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.number = seed
        self.agents, self.left = list(AGENTS), 5 + self._draw(0) % 50
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.left -= 1
        acted = self.agents
        for action in actions.values():
            if action == ACTION_OF["exception"]:
                raise RuntimeError("on purpose")
            if action == ACTION_OF["crash"]:
                os.kill(os.getpid(), signal.SIGKILL)
            if action == ACTION_OF["hang"]:
                time.sleep(3600)
        rewards = {agent: self._draw(int(actions[agent])) % 100 for agent in acted}
        terminated = {agent: rewards[agent] == 0 for agent in acted}
        truncated = {agent: not self.left and not terminated[agent] for agent in acted}
        self.agents = [agent for agent in acted if self.left and not terminated[agent]]
        infos = {agent: {"left": self.left} for agent in acted}
        return self._observe(acted), rewards, terminated, truncated, infos

    def _draw(self, salt):
        self.number = (self.number * 1103515245 + 12345 + salt) % 2**31
        return self.number >> 15

    def _observe(self, agents):
        return {agent: np.array([self._draw(0), self.left], np.float32) for agent in agents}


class Loop:
    """One copy in a plain loop, in SAME_STEP mode."""

    def __init__(self, seed):
        self.env = Walk()
        self.shown = self.env.reset(seed=seed)[0]

    def step(self, actions, new_seed, next_seed=None):
        """The rows after a step, as `rows_of` gives them. `new_seed` says that the env is lost."""
        env = self.env
        if new_seed is None:
            moves = {agent: actions[AGENTS.index(agent)] for agent in env.agents}
            last, rewards, terminated, truncated, infos = env.step(moves)
            self.shown = last if env.agents else env.reset(seed=next_seed)[0]
        else:
            last, rewards, terminated, infos = self.shown, {}, {}, {}
            truncated = dict.fromkeys(env.agents, True)
            env = self.env = Walk()
            self.shown = env.reset(seed=new_seed)[0]
        rows = []
        for agent in AGENTS:
            live, flags = agent in env.agents, (terminated.get(agent), truncated.get(agent))
            rows.append(
                (
                    self.shown[agent].tolist() if live else PADDING,
                    rewards.get(agent, 0),
                    *map(bool, flags),
                    live,
                    last[agent].tolist() if any(flags) else None,
                    infos[agent]["left"] if agent in infos and not any(flags) else 0,
                    new_seed is not None,
                )
            )
        return rows


def rows_of(result):
    *arrays, infos = result
    nothing = np.zeros(COPIES * len(AGENTS), int)
    finals = infos.get("final_obs", [None] * len(nothing))
    return list(
        zip(
            *(array.tolist() for array in (*arrays, infos["agent_mask"])),
            [None if each is None else each.tolist() for each in finals],
            infos.get("left", nothing).tolist(),
            infos.get("restarted", nothing).tolist(),
            strict=True,
        )
    )


class Sample(NamedTuple):
    """What the run holds after so many steps. The worker is the one that is never replaced."""

    steps: int
    faults: int
    caller_mib: float
    worker_mib: float
    caller_descriptors: int
    worker_descriptors: int
    processes: int


def soak(steps, faults, seed, step_timeout, resumable=False):
    """Return the count of each kind of fault, and ten samples. Exit at the first wrong row."""
    chance, moves = random.Random(seed), np.random.default_rng(seed)
    calls = -(-steps // COPIES)
    kinds = ("kill",) if resumable else KINDS
    plan = {at: kinds[n % len(kinds)] for n, at in enumerate(chance.sample(range(calls), faults))}
    options = {"on_failure": "restart", "max_restarts": faults, "step_timeout": step_timeout}
    met, samples, caller = Counter(), [], psutil.Process()
    make = partial(sn.make_vec, Walk, COPIES, autoreset_mode="SameStep", resumable=resumable)
    with make(num_workers=2, **options) as envs, make() as unharmed:
        unharmed.reset(seed=seed)
        envs.reset(seed=seed)
        loops, used_seeds = [Loop(each) for each in envs.seeds], set(envs.seeds)
        worker = psutil.Process(envs.call("pid")[0])
        for call in range(calls):
            actions, lost = moves.integers(MOVES, size=(COPIES, len(AGENTS))), ()
            if kind := plan.get(call):
                met[kind] += 1
                victim = chance.choice(range(1, COPIES) if kind == "exception" else SECOND_WORKER)
                lost = (victim,) if kind == "exception" else SECOND_WORKER
                if kind == "kill":
                    os.kill(envs.call("pid")[victim], signal.SIGKILL)
                else:
                    actions[victim] = ACTION_OF[kind]
            found = rows_of(envs.step(actions.reshape(-1)))
            new_seeds, next_seeds = {copy: envs.seeds[copy] for copy in lost}, envs.seeds
            if resumable:
                unharmed.step(actions.reshape(-1))
                new_seeds, next_seeds = {}, unharmed.seeds
            expected = [
                row
                for copy, own in enumerate(actions.tolist())
                for row in loops[copy].step(own, new_seeds.get(copy), next_seeds[copy])
            ]
            if found != expected:
                raise SystemExit(f"Call {call} gave\n{found}\nbut a plain loop gives\n{expected}")
            for each in new_seeds.values():
                if each in used_seeds:
                    raise SystemExit(f"In call {call}, a rebuilt copy got the used seed {each}.")
                used_seeds.add(each)
            if (call + 1) % max(1, calls // 10) == 0:
                sizes = [round(each.memory_info().rss / 2**20, 1) for each in (caller, worker)]
                counts = caller.num_fds(), worker.num_fds(), len(caller.children())
                samples.append(Sample((call + 1) * COPIES, met.total(), *sizes, *counts))
    return met, samples


def growth(samples):
    """The names of the columns that did not stay flat."""
    return [
        name
        for name, column in list(zip(Sample._fields, zip(*samples, strict=True), strict=True))[2:]
        if max(column) - column[0] > (MOST_GROWTH if name.endswith("mib") else 0)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="of all copies together")
    parser.add_argument("--faults", type=int, default=200, help="a quarter of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--step-timeout", type=float, default=1.0, help="seconds")
    parser.add_argument("--resumable", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("supersuit_next").setLevel(logging.ERROR)  # or each restart is printed
    began = time.monotonic()
    met, samples = soak(**vars(arguments))
    print_table([name.replace("_", " ") for name in Sample._fields], samples)
    if grown := growth(samples):
        raise SystemExit(f"These grew: {', '.join(grown)}.")
    print(
        f"Every row of {arguments.steps:,} steps equalled a plain loop, and nothing grew. Faults: "
        f"{dict(sorted(met.items()))}. It took {time.monotonic() - began:.0f} s."
    )


if __name__ == "__main__":
    main()
