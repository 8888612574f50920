"""What the notebooks share: a step budget, a progress bar, plots and animations."""

import math
import os
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Image
from matplotlib.ticker import EngFormatter, MaxNLocator
from tqdm import tqdm

import supersuit_next as sn

BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} steps, {remaining} to go{postfix}"


def budget(amount):
    """A number of steps or games, scaled by TUTORIAL_BUDGET. Set that to 0.01 for a quick look."""
    return max(1, round(amount * float(os.environ.get("TUTORIAL_BUDGET", 1))))


def progress(label, steps):
    """A bar that counts agent steps."""
    return tqdm(desc=label, total=steps, unit_scale=True, bar_format=BAR, file=sys.stdout)


def train(model, steps, label="training"):
    """Train an SB3 model further under a progress bar. Return (agent steps, mean return) pairs."""
    rollout, returns, curve = model.n_steps * model.n_envs, [], []

    def after_step(local, _):
        returns.extend(info["episode"]["r"] for info in local["infos"] if "episode" in info)
        bar.update(model.n_envs)
        if bar.n % rollout == 0 and returns:
            curve.append((model.num_timesteps, np.mean(returns)))
            bar.set_postfix({"return": f"{np.mean(returns):.2f}"}, refresh=False)
            returns.clear()
        return True

    with progress(label, math.ceil(steps / rollout) * rollout) as bar:
        model.learn(bar.total, after_step, reset_num_timesteps=False)
    return curve


def report(name, result):
    """Print one line of an evaluation."""
    mean, low, high = result.mean_return
    games = len(result.lengths)
    print(f"{name:<24}{mean:7.2f}   (95%: {low:.2f} to {high:.2f}, {games} games)")


def plot_curves(curves, random_play=None, x="agent steps", y="return per agent, in training"):
    """Plot named lists of (steps, value) pairs, and a line at the value of random play."""
    _, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    for name, curve in curves.items():
        axes.plot(*np.reshape(curve, (-1, 2)).T, label=name)
    if random_play is not None:
        axes.axhline(random_play, color="grey", ls="--", label="random play")
    axes.xaxis.set_major_locator(MaxNLocator(6))  # any more, and their labels overlap
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=x, ylabel=y)
    axes.legend()
    plt.show()


def watch(envs, policy, *, seed=0, deterministic=True, **video):
    """An animation of one game of each copy. `envs` needs render_mode="rgb_array"."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "games.gif")
        with sn.wrappers.RecordVideo(envs, path, **video) as filmed:
            sn.evaluate(filmed, policy, filmed.num_copies, seed=seed, deterministic=deterministic)
        # Some notebook viewers drop GIF outputs. Labelled as a PNG, it is shown, and still moves.
        return Image(path.read_bytes(), format="png")
