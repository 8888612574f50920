"""Return against wall time, for SB3's PPO on simple_spread: python -m benchmarks.learning

With no arguments it trains three seeds on each library, one after another, and draws the plot.
`run LIBRARY SEED` and `plot` do one part of that. `setups` times the worker counts to choose from.
"""

import argparse
import json
import time
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import supersuit
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnvWrapper

import supersuit_next as sn
from benchmarks.timing import print_table, time_interleaved

# The last is ours with SB3 kept from bootstrapping at time limits, as SuperSuit keeps it.
WORKERS = {"SuperSuit": 2, "supersuit_next": 0, "no bootstrap": 0}  # the quicker count for each
LIBRARIES = tuple(WORKERS)
SEEDS = (0, 1, 2)
COPIES = 32
GAMES = 200
MARKS = np.array([1, 2, 3, 4.5, 6, 8, 10, 13, 16, 20]) / 20  # when to evaluate, as shares of a run
TARGET = -21
SETTINGS = {
    "n_steps": 25,
    "batch_size": 600,
    "n_epochs": 5,
    "learning_rate": 2e-3,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "policy_kwargs": {"activation_fn": torch.nn.ReLU},
    "device": "cpu",
}


class NoBootstrap(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *result, infos = self.venv.step_wait()
        for info in infos:
            info["TimeLimit.truncated"] = False
        return *result, infos


def make_model(library, seed, workers):
    if library == "SuperSuit":
        one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
        with warnings.catch_warnings(action="ignore"):  # SB3 finds no render_mode on it
            envs = supersuit.concat_vec_envs_v1(one, COPIES, workers, "stable_baselines3")
        # Its copies stay unseeded: given a seed, its two workers would play nearly the same games.
    else:
        envs = sn.sb3.make_vec(simple_spread_v4.parallel_env, COPIES, num_workers=workers)
        envs.seed(seed)
        envs = NoBootstrap(envs) if library == "no bootstrap" else envs
    set_random_seed(seed)
    return PPO("MlpPolicy", envs, **SETTINGS)


def update(model):
    model.learn(model.n_steps * model.n_envs, reset_num_timesteps=False)


def score(policy):
    """The mean return per agent. Every policy plays from the same starting positions."""
    with sn.make_vec(simple_spread_v4.parallel_env, 20) as envs:
        return sn.evaluate(envs, policy, GAMES, seed=12345).mean_return.mean


def run(library, seed, arguments):
    """Train once, and save (seconds, agent steps, return) at each mark. Only updates are timed."""
    model, seconds, points = make_model(library, seed, WORKERS[library]), 0.0, []
    with closing(model.get_env()):
        for mark in MARKS * arguments.seconds:
            while seconds < mark:
                start = time.perf_counter()
                update(model)
                seconds += time.perf_counter() - start
            points.append((seconds, model.num_timesteps, score(model)))
    arguments.results.mkdir(parents=True, exist_ok=True)
    (arguments.results / f"{library}-{seed}.json").write_text(json.dumps(points))
    print(f"{library}, seed {seed}:", *(f"{value:.1f}" for *_, value in points), flush=True)


def setups():
    """Print each library's training speed with and without workers."""
    with ExitStack() as stack:
        calls = {}
        for library in LIBRARIES[:2]:
            for workers in (0, 2):
                model = make_model(library, 0, workers)
                stack.callback(model.get_env().close)
                calls[f"{library}, {workers} workers"] = lambda model=model: update(model)
        seconds = time_interleaved(calls, rounds=3)
    steps = model.n_steps * model.n_envs
    rows = ([name, f"{steps / each:,.0f}"] for name, each in seconds.items())
    print_table(["training", "agent steps per second"], rows)


def plot(arguments):
    """Draw the saved runs, and print a table of them."""
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    rng, rows = np.random.default_rng(0), []
    random_play = score(lambda observations: rng.integers(5, size=len(observations)))
    for library, colour in zip(LIBRARIES, ("tab:orange", "tab:blue", "tab:green"), strict=True):
        files = [arguments.results / f"{library}-{seed}.json" for seed in SEEDS]
        runs = np.array([json.loads(file.read_text()) for file in files])
        seconds, steps, returns = runs.transpose(2, 0, 1)  # each seeds x marks
        for panel, x in zip(panels, (seconds, steps / 1000), strict=True):
            panel.plot(x.T, returns.T, color=colour, alpha=0.35, linewidth=1)
            panel.plot(x.mean(axis=0), returns.mean(axis=0), "o-", ms=3, c=colour, label=library)
        reached = [times[good] for times, good in zip(seconds, returns >= TARGET, strict=True)]
        rows.append(
            [
                library,
                f"{steps[:, -1].sum() / seconds[:, -1].sum():,.0f}",
                ", ".join(f"{times[0]:.0f}" if len(times) else "never" for times in reached),
                ", ".join(f"{value:.1f}" for value in returns[:, -1]),
            ]
        )
    for panel, label in zip(panels, ("seconds of training", "thousand agent steps"), strict=True):
        panel.axhline(random_play, color="grey", linestyle="--", label="random play")
        panel.set(xlabel=label, xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set(ylabel=f"return per agent, over {GAMES} games")
    panels[1].legend(loc="center right")
    figure.suptitle("SB3's PPO on simple_spread: three seeds and their mean")
    figure.savefig(arguments.image, dpi=110)
    print_table(["", "agent steps per second", f"seconds to {TARGET}", "last return"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of training in each run")
    parser.add_argument("--results", type=Path, default=Path("build/learning"))
    parser.add_argument("--image", type=Path, default=Path("docs/images/learning.png"))
    parts = parser.add_subparsers(dest="part")
    one = parts.add_parser("run")
    one.add_argument("library", choices=LIBRARIES)
    one.add_argument("seed", type=int, choices=SEEDS)
    parts.add_parser("plot")
    parts.add_parser("setups")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    if arguments.part == "setups":
        setups()
    elif arguments.part == "run":
        run(arguments.library, arguments.seed, arguments)
    elif arguments.part == "plot":
        plot(arguments)
    else:
        for seed in SEEDS:
            for library in LIBRARIES:
                run(library, seed, arguments)
        plot(arguments)


if __name__ == "__main__":
    main()
