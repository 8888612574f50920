"""Moves per second in turn-based games: python -m benchmarks.turn_based

Every contender plays random legal moves, chosen in the same cheap way, and only real moves count.
"""

import argparse
import itertools
import statistics
import time
from contextlib import ExitStack

import numpy as np
import supersuit
from pettingzoo.classic.chess import chess
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe

import supersuit_next as sn
from benchmarks.timing import print_table, time_runs

COPIES = 64


class Chooser:
    """Random legal moves from noise that is drawn in advance. It counts them."""

    def __init__(self, make):
        env = make()
        width = env.action_space(env.possible_agents[0]).n
        noise = np.random.default_rng(0).random((4 * COPIES + 1, width), np.float32) + 1
        self._rows = itertools.cycle(noise)
        self._blocks = itertools.cycle(noise[i : i + COPIES] for i in range(0, 3 * COPIES, 7))
        self.moves = 0

    def one(self, mask):
        self.moves += 1
        return (mask * next(self._rows)).argmax()

    def many(self, masks, real=None):
        self.moves += len(masks) if real is None else np.count_nonzero(real)
        return (masks * next(self._blocks)[: len(masks)]).argmax(axis=1)


def plain_loop(make, choose, stack):
    """One move in each env, as `agent_iter` would make it but without the iterator's checks."""
    envs = [make() for _ in range(COPIES)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def step():
        for env in envs:
            observation, _, terminated, truncated, _ = env.last()
            while terminated or truncated:
                env.step(None)
                if not env.agents:
                    env.reset()
                observation, _, terminated, truncated, _ = env.last()
            env.step(choose.one(observation["action_mask"]))

    return step


def old(make, choose, stack):
    envs = supersuit.vectorize_aec_env_v0(make(), COPIES)
    envs.reset(seed=0)

    def step():
        observations, _, terminated, truncated, _, _, passes, _ = envs.last()
        masks = np.array([each["action_mask"] for each in observations])
        envs.step(choose.many(masks, (passes | terminated | truncated) == 0), observe=False)

    return step


def ours(make, choose, stack, **options):
    games = sn.make_turn_based(make, COPIES, autoreset_mode="SameStep", **options)
    stack.enter_context(games).reset(seed=0)
    return lambda: games.step(choose.many(games.action_masks()))


def view(make, choose, stack):
    games = stack.enter_context(sn.make_turn_based(make, COPIES, autoreset_mode="SameStep"))
    envs = games.view(games.possible_agents, lambda _, action_masks: choose.many(action_masks))
    envs.reset(seed=0)
    return lambda: envs.step(choose.many(envs.action_masks()))


def race(make, contenders, rounds, seconds, clock):
    """The median moves per second of each. They take turns, in an order that rotates."""
    with ExitStack() as stack:
        choosers = {name: Chooser(make) for name in contenders}
        steps = {name: start(make, choosers[name], stack) for name, start in contenders.items()}
        names, rates = list(steps), {name: [] for name in steps}
        for number in range(rounds + 1):  # the first warms up, and spreads the games' phases
            for name in np.roll(names, number):
                choosers[name].moves, began = 0, clock()
                while (elapsed := clock() - began) < seconds:
                    steps[name]()
                rates[name].append(choosers[name].moves / elapsed)
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def chess_on_workers(rounds):
    """Both play the same moves in each round, because a move grows dearer as a game goes on."""
    with ExitStack() as stack:
        steps = {n: ours(chess.env, Chooser(chess.env), stack, num_workers=n) for n in (0, 2)}
        one, two = (COPIES / each for each in time_runs(steps, 30, rounds=rounds).values())
    row = ["chess", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x"]
    print_table(["moves per second", "one process", "two workers", "ratio (floor 1.6)"], [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--cpu", action="store_true", help="go by CPU time, and leave out chess")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter

    contenders = {
        "plain loop": plain_loop,
        "SuperSuit": old,
        "direct=False": lambda *args: ours(*args, direct=False),
        "make_turn_based": ours,
        "a view": view,
    }
    rows = []
    for name, make in {"tictactoe": tictactoe.env, "connect_four": connect_four.env}.items():
        rates = race(make, contenders, arguments.rounds, 0.2, clock)
        cells = (f"{rate:,.0f} ({rate / rates['plain loop']:.2f}x)" for rate in rates.values())
        rows.append([name, *cells])
    print_table([f"moves per second, {COPIES} copies", *contenders], rows)

    if not arguments.cpu:
        chess_on_workers(arguments.rounds)


if __name__ == "__main__":
    main()
