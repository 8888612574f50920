"""Cost per row, memory, start-up and crowded cores: python -m benchmarks.scaling"""

import argparse
import multiprocessing
import statistics
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil
from mpe2 import simple_spread_v4

import supersuit_next as sn
from benchmarks.rivals import Rivals
from benchmarks.timing import print_table, time_interleaved
from benchmarks.workloads import Idle, small_info

MIB = 2**20
PLAIN = {"direct": False}  # batched, simple_spread would leave workers next to nothing to share


def per_row():
    """Time and memory per row, at ten times the copies and at ten times the agents."""
    sizes = [(16, 8), (160, 8), (16, 80)]
    steps, memory = {}, {}
    with ExitStack() as stack:
        for copies, agents in sizes:
            factory = partial(Idle, agents, (16,))
            rivals = stack.enter_context(Rivals(factory, copies))
            steps[copies, agents, 2] = rivals.ours(num_workers=2)
            tracemalloc.start()
            steps[copies, agents, 0] = rivals.ours()
            memory[copies, agents] = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        seconds = time_interleaved(steps, round_seconds=0.05)
    print_table(
        ["copies x agents", "ns per row", "on 2 workers", "bytes per row, envs included"],
        (
            [
                f"{copies} x {agents}",
                *(f"{seconds[copies, agents, w] / copies / agents * 1e9:,.0f}" for w in (0, 2)),
                f"{memory[copies, agents] / copies / agents:,.0f}",
            ]
            for copies, agents in sizes
        ),
    )


def long_run(steps=1_000_000):
    """Resident memory over a million calls of `step`, with infos and autoresets."""
    rows = []
    for workers in (0, 2):
        factory = partial(Idle, 2, (16,), info=small_info)
        with sn.make_vec(factory, 2, num_workers=workers, autoreset_mode="SameStep") as envs:
            envs.reset(seed=0)
            processes = [psutil.Process(), *psutil.Process().children()]
            actions, sizes = np.zeros(envs.num_envs, int), []
            for _ in range(4):
                for _ in range(steps // 4):
                    envs.step(actions)
                sizes.append(sum(each.memory_info().rss for each in processes))
        rows.append([f"{workers} workers", *(f"{size / MIB:.1f}" for size in sizes)])
    print_table(["MiB after", *(f"{steps * part // 4:,} steps" for part in (1, 2, 3, 4))], rows)


def workers():
    """What two workers of simple_spread cost to start, to keep, and to leave idle."""
    starts = []
    for _ in range(5):
        began = time.perf_counter()
        with sn.make_vec(simple_spread_v4, 16, num_workers=2) as envs:
            envs.reset(seed=0)
            starts.append(time.perf_counter() - began)
            envs.step(envs.action_space.sample())
            worker = psutil.Process().children()[0]
            memory = worker.memory_full_info()
            time.sleep(0.1)
            before = sum(worker.cpu_times()[:2])
            time.sleep(1)
            idle = sum(worker.cpu_times()[:2]) - before
    print_table(
        ["seconds to the first observation", "MiB resident", "MiB its own", "idle CPU"],
        [
            [
                f"{statistics.median(starts):.2f}",
                *(f"{size / MIB:.0f}" for size in (memory.rss, memory.uss)),
                f"{idle:.0%}",
            ]
        ],
    )


def crowded():
    """simple_spread with more workers than cores, and with torch's threads at work in between."""
    import torch

    network = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(3)))
    batch = torch.zeros(48, 512)

    def with_policy(step, threads):
        torch.set_num_threads(threads)
        with torch.no_grad():
            network(batch)
        step()

    counts = (0, 2, 4, 8)
    with Rivals(simple_spread_v4.parallel_env, 16) as rivals:
        alone = {count: rivals.ours(num_workers=count, **PLAIN) for count in counts}
        steps = {(count, 0): step for count, step in alone.items()}
        for threads in (1, 2):
            steps |= {
                (n, threads): partial(with_policy, step, threads) for n, step in alone.items()
            }
        seconds = time_interleaved(steps, round_seconds=0.1)
    names = ("no policy", "a torch policy on 1 thread", "on 2 threads")
    print_table(
        ["ms per step", *(f"{count} workers" for count in counts)],
        (
            [name, *(f"{seconds[count, threads] * 1e3:.2f}" for count in counts)]
            for threads, name in enumerate(names)
        ),
    )


def ceiling():
    """Two workers beside the most that the machine gives: two processes that never wait."""
    make = partial(Rivals, simple_spread_v4.parallel_env, 16)
    ours, theirs = multiprocessing.Pipe()
    twin = multiprocessing.Process(target=_serve_rates, args=(theirs, make))
    twin.start()
    rounds = []
    with make() as rivals:
        alone, on_workers = rivals.ours(**PLAIN), rivals.ours(num_workers=2, **PLAIN)
        ours.recv()
        for _ in range(40):
            base = _rate(alone)
            ours.send(True)
            slower = min(_rate(alone), ours.recv())  # lockstep goes at the slower core's pace
            rounds.append((2 * slower / base, _rate(on_workers) / base))
    ours.send(False)
    twin.join()
    print_table(
        ["speed over one process", "lower quartile", "median", "upper quartile"],
        (
            [name, *(f"{ratio:.2f}x" for ratio in np.percentile(ratios, [25, 50, 75]))]
            for name, ratios in zip(("ceiling", "2 workers"), np.transpose(rounds), strict=True)
        ),
    )


def _rate(step):
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < 0.25:
        step()
        steps += 1
    return steps / (time.perf_counter() - began)


def _serve_rates(pipe, make):
    with make() as rivals:
        step = rivals.ours(**PLAIN)
        pipe.send("ready")
        while pipe.recv():
            pipe.send(_rate(step))


def main():
    parts = {part.__name__: part for part in (per_row, workers, ceiling, crowded, long_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
