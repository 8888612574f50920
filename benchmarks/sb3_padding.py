"""What padding does to PPO, under each done_signal: python -m benchmarks.sb3_padding"""

import argparse
import warnings
from contextlib import closing
from functools import partial

import numpy as np
import torch
from pettingzoo.butterfly import knights_archers_zombies_v11
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import supersuit_next as sn
from benchmarks.timing import print_table

# With the default settings few agents die before their game ends, so there is little padding.
KAZ = partial(knights_archers_zombies_v11.parallel_env, line_death=True)


def run(done_signal, seed, steps):
    """Train once. The episode figures are of the last 100, as in SB3's log."""
    envs = sn.sb3.make_vec(KAZ, 4, done_signal=done_signal)
    masks = []

    def watch(variables, _):
        masks.extend(info["agent_mask"] for info in variables["infos"])
        return True

    with warnings.catch_warnings(action="ignore"):  # that it replaces our episode infos
        monitor = VecMonitor(envs)
    with closing(monitor):
        model = PPO("MlpPolicy", monitor, n_steps=128, batch_size=256, seed=seed, device="cpu")
        model.learn(steps, callback=watch)
    with sn.make_vec(KAZ, 4) as fresh:
        played = sn.evaluate(fresh, model, episodes=16, seed=1000 + seed, deterministic=False)
    return {
        "padding, % of rows": 100 * (1 - np.mean(masks)),
        "return in new games": played.mean_return.mean,
        "ep_rew_mean": np.mean(envs.vector_env.return_queue),
        "ep_rew_mean with VecMonitor": np.mean([each["r"] for each in model.ep_info_buffer]),
        "ep_len_mean": np.mean(envs.vector_env.length_queue),
        "ep_len_mean with VecMonitor": np.mean([each["l"] for each in model.ep_info_buffer]),
    }


def summary(values):
    return f"{np.mean(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signals", nargs="*", default=["once", "sticky"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=32_768, help="of one row each")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    runs = {
        signal: [run(signal, seed, arguments.steps) for seed in range(arguments.seeds)]
        for signal in arguments.signals
    }
    print_table(
        ["mean (range) over seeds", *runs],
        (
            [name, *(summary([each[name] for each in results]) for results in runs.values())]
            for name in runs[arguments.signals[0]][0]
        ),
    )


if __name__ == "__main__":
    main()
