"""The library's own cost, beside its peers': python -m benchmarks.overhead"""

import argparse

from benchmarks.rivals import Rivals
from benchmarks.timing import print_table, time_interleaved
from benchmarks.workloads import MASKED, WORKLOADS

CASES = {  # name: (copies, factory, whether the caller reads the masks at each step)
    **{name: (*workload, False) for name, workload in WORKLOADS.items()},
    "masks": (*MASKED, False),
    "masks, read": (*MASKED, True),
}


def measure(name, rounds):
    """The seconds per step of each rival on one workload."""
    copies, factory, reads_masks = CASES[name]
    with Rivals(factory, copies, reads_masks=reads_masks) as rivals:
        steps = {
            "SuperSuit, 2 workers": rivals.supersuit(num_cpus=2),  # first, because it forks
            "bare loop": rivals.bare(),
            "SuperSuit": rivals.supersuit(),
            "PufferLib": rivals.pufferlib(),
            "ours": rivals.ours(),
            "ours, views": rivals.ours(copy=False),
            "ours, 2 workers": rivals.ours(num_workers=2),
        }
        return time_interleaved(steps, rounds=rounds, round_seconds=0.06)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    results = {name: measure(name, arguments.rounds) for name in arguments.workloads}

    columns = ["bare loop", "SuperSuit", "PufferLib", "ours", "ours, views"]
    columns += ["SuperSuit, 2 workers", "ours, 2 workers"]
    print_table(
        ["µs per step", *columns],
        ([name, *(f"{t[each] * 1e6:,.0f}" for each in columns)] for name, t in results.items()),
    )
    ratios = {
        "SuperSuit (floor 4; tiny 7; masks 3.5; pixels 3; masks, read 2.5)": (
            "SuperSuit",
            "ours",
        ),
        "PufferLib, views each (floor 1.5)": ("PufferLib", "ours, views"),
        "SuperSuit, 2 workers each (floor 6)": ("SuperSuit, 2 workers", "ours, 2 workers"),
    }
    print_table(
        ["our speed over", *ratios],
        (
            [name, *(f"{t[a] / t[b]:.1f}x" for a, b in ratios.values())]
            for name, t in results.items()
        ),
    )


if __name__ == "__main__":
    main()
