"""What the notebooks share: a step budget, a progress bar, random play, plots and animations."""

import math
import os
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Image
from tqdm import tqdm

import supersuit_next as sn


def budget(amount):
    """A number of steps or games, scaled by TUTORIAL_BUDGET. Set that to 0.01 for a quick look."""
    return max(1, round(amount * float(os.environ.get("TUTORIAL_BUDGET", 1))))


def progress(label, steps):
    """A bar that counts agent steps."""
    return tqdm(desc=label, total=steps, unit=" steps", unit_scale=True, file=sys.stdout)


def train(model, steps, label="training"):
    """Train an SB3 model under a progress bar. Return (agent steps, mean return) pairs."""
    model.set_env(model.get_env())  # begin with a reset, in case the env was used meanwhile
    rollout, curve = model.n_steps * model.n_envs, []
    with progress(label, math.ceil(steps / rollout) * rollout) as bar:
        while bar.n < bar.total:
            model.learn(rollout, reset_num_timesteps=False)
            if model.ep_info_buffer:
                latest = np.mean([episode["r"] for episode in model.ep_info_buffer])
                curve.append((model.num_timesteps, latest))
                bar.set_postfix({"return": f"{latest:.1f}"}, refresh=False)
            bar.update(rollout)
    return curve


def random_policy(space, seed=0):
    """A policy that ignores what it sees, and samples a batched action space."""
    space.seed(seed)
    return lambda observations: space.sample()


def report(name, result):
    """Print one line of an evaluation."""
    mean, low, high = result.mean_return
    games = len(result.lengths)
    print(f"{name:<24}{mean:7.2f}   (95%: {low:.2f} to {high:.2f}, {games} games)")


def plot_curves(curves, random_play=None):
    """Plot named lists of (agent steps, mean return) pairs."""
    _, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    for name, curve in curves.items():
        axes.plot(*np.reshape(curve, (-1, 2)).T, label=name)
    if random_play is not None:
        axes.axhline(random_play.mean_return.mean, color="grey", ls="--", label="random play")
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:g}k")
    axes.set(xlabel="agent steps", ylabel="return per agent, in training")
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
