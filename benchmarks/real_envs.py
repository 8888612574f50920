"""Real envs beside a bare loop and SuperSuit: python -m benchmarks.real_envs"""

import argparse
import os
from functools import partial
from pathlib import Path

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

import supersuit
from magent2.environments import battle_v4
from mpe2 import simple_spread_v4
from pettingzoo.butterfly import knights_archers_zombies_v11, pistonball_v6

import supersuit_next as sn
from benchmarks.rivals import Rivals
from benchmarks.timing import print_table, time_interleaved

# Without a render mode, pistonball never draws, and its observations never change.
PISTONBALL = partial(pistonball_v6.parallel_env, render_mode="rgb_array")
ENVS = {  # name: (copies, factory)
    "simple_spread": (16, simple_spread_v4.parallel_env),
    "KAZ": (8, knights_archers_zombies_v11.parallel_env),
    "pistonball": (2, PISTONBALL),
    "pistonball pipeline": (2, PISTONBALL),
    "battle": (2, battle_v4.parallel_env),
}
COLUMNS = ["bare loop", "SuperSuit", "SuperSuit, 2 workers", "ours", "ours, 2 workers"]
RATIOS = {
    "ours / SuperSuit": ("SuperSuit", "ours"),
    "ours / bare loop": ("bare loop", "ours"),
    "2 workers / ours": ("ours", "ours, 2 workers"),
    "2 workers / SuperSuit": ("SuperSuit", "ours, 2 workers"),
    "2 workers / SuperSuit's 2": ("SuperSuit, 2 workers", "ours, 2 workers"),
}


def pipeline(library, env):
    """The preprocessing of SuperSuit's pistonball tutorial, in either library's names."""
    env = library.color_reduction_v0(env, mode="B")
    return library.frame_stack_v1(library.resize_v1(env, x_size=84, y_size=84), 3)


def steps_of(name, rivals):
    """The rivals that can run this env. SuperSuit's workers come first, because they fork."""
    if name == "pistonball pipeline":
        theirs, ours = partial(pipeline, supersuit), partial(pipeline, sn)
        return {
            "SuperSuit, 2 workers": rivals.supersuit(2, theirs),
            "SuperSuit": rivals.supersuit(0, theirs),
            "ours": rivals.supersuit(0, ours, library=sn),
            "ours, 2 workers": rivals.supersuit(2, ours, library=sn),
        }
    steps = {}
    if name != "battle":  # under SuperSuit it crashes, since black_death_v3 steps a finished game
        wrap = supersuit.black_death_v3 if name == "KAZ" else lambda env: env  # agents die in KAZ
        steps["SuperSuit, 2 workers"] = rivals.supersuit(2, wrap)
        steps["SuperSuit"] = rivals.supersuit(0, wrap)
    return steps | {
        "bare loop": rivals.bare(),
        "ours": rivals.ours(),
        "ours, 2 workers": rivals.ours(num_workers=2),
    }


def measure(name, rounds):
    copies, factory = ENVS[name]
    with Rivals(factory, copies) as rivals:
        return time_interleaved(steps_of(name, rivals), rounds=rounds, round_seconds=0.15)


def report(results):
    print_table(
        ["ms per step", *COLUMNS],
        (
            [name, *(f"{t[each] * 1e3:.2f}" if each in t else "" for each in COLUMNS)]
            for name, t in results.items()
        ),
    )
    print_table(
        ["speed", *RATIOS],
        (
            [name, *(f"{t[a] / t[b]:.2f}x" if a in t else "" for a, b in RATIOS.values())]
            for name, t in results.items()
        ),
    )


def plot(results, path):
    import matplotlib.pyplot as plt

    results = {name: t for name, t in results.items() if "SuperSuit" in t}
    figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
    colours = ["#c7c7c7", "#f4b183", "#d9731a", "#8fb8de", "#1f63a8"]
    for place, (column, colour) in enumerate(zip(COLUMNS, colours, strict=True)):
        shown = [(index, t) for index, t in enumerate(results.values()) if column in t]
        bars = axes.bar(
            [index + (place - 2) * 0.17 for index, _ in shown],
            [t["SuperSuit"] / t[column] for _, t in shown],
            0.17,
            color=colour,
            label=column,
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(results)), results)
    axes.set(yscale="log", ylim=(0.5, None), ylabel="steps per second, SuperSuit = 1")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS))
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--plot", type=Path, help="where to save a bar chart")
    arguments = parser.parse_args()
    results = {name: measure(name, arguments.rounds) for name in arguments.envs}
    report(results)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
