"""Moves per second in turn-based games: python -m benchmarks.turn_based

Every contender plays random legal moves, chosen in the same cheap way. Resets take time, but only
real moves count. Pgx is a rival if it is installed.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial

import numpy as np
import supersuit
from pettingzoo.classic.chess import chess
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import wrappers

import supersuit_next as sn
from benchmarks.timing import print_table, time_runs


class Table:
    """What a contender plays: a game's module and a number of copies. It counts the moves.

    They are chosen by noise that is drawn in advance.
    """

    def __init__(self, game, copies, stack):
        self.game, self.copies, self.stack, self.moves = game, copies, stack, 0
        env = game.env()
        width = env.action_space(env.possible_agents[0]).n
        noise = np.random.default_rng(0).random((copies + 257, width), np.float32) + 1
        self._rows = itertools.cycle(noise)
        self._blocks = itertools.cycle(noise[i : i + copies] for i in range(0, 257, 3))

    def choose_one(self, mask):
        self.moves += 1
        return (mask * next(self._rows)).argmax()

    def choose(self, masks, real=None):
        self.moves += len(masks) if real is None else np.count_nonzero(real)
        return (masks * next(self._blocks)[: len(masks)]).argmax(axis=1)


def plain_loop(table):
    """One move in each env, as `agent_iter` would make it but without the iterator's checks."""
    envs = [table.game.env() for _ in range(table.copies)]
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
            env.step(table.choose_one(observation["action_mask"]))

    return step


def old(table):
    envs = supersuit.vectorize_aec_env_v0(table.game.env(), table.copies)
    envs.reset(seed=0)

    def step():
        observations, _, terminated, truncated, _, _, passes, _ = envs.last()
        masks = np.array([each["action_mask"] for each in observations])
        envs.step(table.choose(masks, (passes | terminated | truncated) == 0), observe=False)

    return step


def pgx_connect_four(table):
    """One jitted call a step, which also resets. Its results are read as NumPy arrays."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    import jax
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make("connect_four")

    @jax.jit
    def advance(state, actions, key):
        keys = jax.random.split(key, table.copies + 1)
        return jax.vmap(auto_reset(env.step, env.init))(state, actions, keys[1:]), keys[0]

    key = jax.random.PRNGKey(0)
    state = jax.jit(jax.vmap(env.init))(jax.random.split(key, table.copies))

    def step():
        nonlocal state, key
        state, key = advance(state, table.choose(np.asarray(state.legal_action_mask)), key)
        return [*map(np.asarray, (state.observation, state.rewards, state.terminated))]

    for _ in range(2):  # it compiles again for the state that it returns
        step()
    return step


def ours(table, source=None, **options):
    games = sn.make_turn_based(source or table.game, table.copies, **options)
    observations, infos = table.stack.enter_context(games).reset(seed=0)

    def step():
        nonlocal observations, infos
        actions = table.choose(observations["action_mask"], infos["agent_mask"])
        observations, _, _, _, infos = games.step(actions)

    return step


def direct_drive(table):
    """Another reward for an illegal move keeps the game from being batched."""

    def make():
        env = wrappers.TerminateIllegalWrapper(table.game.raw_env(), illegal_reward=-2)
        return wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(env))

    return ours(table, make)


def view(table):
    """The first seat's view against `RandomPolicy`. The moves of both sides count."""
    games = table.stack.enter_context(sn.make_turn_based(table.game, table.copies))
    envs = games.view(games.possible_agents[0], sn.RandomPolicy())
    observations, infos = envs.reset(seed=0)

    def step():
        nonlocal observations, infos
        acting = infos["agent_mask"]
        actions = table.choose(observations["action_mask"], acting)
        observations, rewards, terminated, _, infos = envs.step(actions)
        # The opponent replied, unless the learner won. A rare draw is counted as no reply too.
        table.moves += np.count_nonzero(acting > (terminated & (rewards >= 0)))

    return step


def race(game, copies, contenders, rounds, clock):
    """The median moves per second of each. They take turns, in an order that rotates."""
    with ExitStack() as stack:
        tables = {name: Table(game, copies, stack) for name in contenders}
        steps = {name: start(tables[name]) for name, start in contenders.items()}
        names, rates = list(steps), {name: [] for name in steps}
        for number in range(rounds + 1):  # the first warms up, and spreads the games' phases
            for name in np.roll(names, number):
                tables[name].moves, began = 0, clock()
                while (elapsed := clock() - began) < 0.2:
                    steps[name]()
                rates[name].append(tables[name].moves / elapsed)
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def paths(rounds, clock):
    """Each way of stepping 64 copies, over the plain loop."""
    contenders = {
        "plain loop": plain_loop,
        "SuperSuit": old,
        "direct=False": partial(ours, direct=False),
        "direct drive": direct_drive,
        "batched": ours,
    }
    rows = []
    for name, game in {"tictactoe": tictactoe, "connect_four": connect_four}.items():
        rates = race(game, 64, contenders, rounds, clock)
        cells = (f"{rate:,.0f} ({rate / rates['plain loop']:.2f}x)" for rate in rates.values())
        rows.append([name, *cells])
    print_table(["moves per second, 64 copies", *contenders], rows)


def floors(rounds, clock):
    """Connect four with default options, over its rivals."""
    races = [("a seat's view", 256, view, "the plain loop", plain_loop, 40, 100)]
    if importlib.util.find_spec("pgx"):
        races += [("every seat", 64, ours, "Pgx", pgx_connect_four, 1, 2)]
        races += [("every seat", 1024, ours, "Pgx", pgx_connect_four, 1.5, 2.5)]
    rows = []
    for name, copies, own, rival_name, rival, floor, aim in races:
        rates = race(connect_four, copies, {"ours": own, "rival": rival}, rounds, clock)
        speeds, ratio = (f"{rate:,.0f}" for rate in rates.values()), rates["ours"] / rates["rival"]
        row = [f"{name}, {copies:,} copies", rival_name, *speeds]
        rows.append([*row, f"{ratio:.2f}x", f"{floor}x", f"{aim}x"])
    print_table(
        ["connect four, moves per second", "over", "ours", "theirs", "ratio", "floor", "aim"], rows
    )


def copies(rounds, clock):
    """Time and memory per copy of connect four, given its module."""
    rows = []
    for count in (100, 1_000, 10_000):
        (rate,) = race(connect_four, count, {"ours": ours}, rounds, clock).values()
        began = clock()
        sn.make_turn_based(connect_four, count).close()
        seconds = clock() - began
        tracemalloc.start()
        with sn.make_turn_based(connect_four, count) as games:
            games.reset(seed=0)
            games.step(np.zeros(count, int))
            memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        costs = 1e9 / rate, 1e9 * seconds / count, memory / count
        rows.append([f"{count:,}", *(f"{each:,.0f}" for each in costs)])
    print_table(["copies", "ns per move", "ns to build a copy", "bytes per copy"], rows)


def workers(rounds, clock):
    """Chess. Both play the same moves in a round, because a move grows dearer as a game goes on."""
    with ExitStack() as stack:
        steps = {n: ours(Table(chess, 64, stack), num_workers=n) for n in (0, 2)}
        one, two = (64 / each for each in time_runs(steps, 30, rounds=rounds).values())
    row = ["chess", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x"]
    print_table(["moves per second", "one process", "two workers", "ratio (floor 1.6)"], [row])


def main():
    parts = {part.__name__: part for part in (floors, paths, copies, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--cpu", action="store_true", help="go by CPU time, but for the workers")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.rounds, time.process_time if arguments.cpu else time.perf_counter)


if __name__ == "__main__":
    main()
