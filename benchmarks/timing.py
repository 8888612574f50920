"""Time rivals in turn, so that a machine that speeds up or slows down treats them all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial


def time_interleaved(
    steps: Mapping[str, Callable[[], object]], *, rounds: int = 15, round_seconds: float = 0.02
) -> dict[str, float]:
    """The median seconds per call of each step, by name.

    In each round every step is called over and over for `round_seconds` (and at least once), and
    the order rotates from round to round. One more round comes first, to warm up. So the whole
    takes about `len(steps) * (rounds + 1) * round_seconds`.

    A cost that is paid in fewer than half of the rounds does not show in the median: make a round
    long enough to hold it (an episode's reset, say) if it should count.
    """
    names = list(steps)
    # The warm-up also finds how many calls to make between looks at the clock, which is not free.
    batches = {
        name: max(1, int(round_seconds / 10 / _seconds_per_call(step, round_seconds, 1)))
        for name, step in steps.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(_seconds_per_call(steps[name], round_seconds, batches[name]))
    return {name: statistics.median(each) for name, each in samples.items()}


def time_runs(
    steps: Mapping[str, Callable[[], object]], length: int, *, rounds: int, round_seconds: float = 0
) -> dict[str, float]:
    """The median seconds per call, timed over runs of `length` calls, such as whole games.

    With no `round_seconds` a round is one run, so every rival has made as many calls as the others.
    """

    def run(step: Callable[[], object]) -> None:
        for _ in range(length):
            step()

    runs = {name: partial(run, step) for name, step in steps.items()}
    seconds = time_interleaved(runs, rounds=rounds, round_seconds=round_seconds)
    return {name: each / length for name, each in seconds.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with the first column to the left and the others to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *rest in lines:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")
    print(flush=True)


def _seconds_per_call(step: Callable[[], object], seconds: float, batch: int) -> float:
    calls = 0
    start = time.perf_counter()
    while True:
        for _ in range(batch):
            step()
        calls += batch
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return elapsed / calls
