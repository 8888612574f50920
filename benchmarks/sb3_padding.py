"""Return against wall time in a game where most agents die: python -m benchmarks.sb3_padding

One PPO or DQN policy plays all 162 agents of MAgent2's battle, here and under SuperSuit with
`black_death_v3`. Both get the same settings and the same seconds of training, in one process, and
are scored in the same way: `evaluate`'s mean return per agent, in the first 200 steps of the bare
game. Most agents fall in those, and a few wander on until a side is wiped out.
"""

import argparse
import time
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import supersuit
import torch
from magent2.environments import battle_v4
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import set_random_seed

import supersuit_next as sn
from benchmarks.timing import print_table

# At the default penalty for an attack, a short run learns only to keep the peace, and nobody dies.
BATTLE = partial(battle_v4.parallel_env, max_cycles=2000, attack_penalty=-0.01)
LIBRARIES = {"SuperSuit": "tab:orange", "supersuit_next": "tab:blue"}
MARKS = np.array([2, 3, 4, 6, 8, 12]) / 12  # when to score, as shares of a run
TARGET = 3
ENDLESS = 10**9  # timesteps: the clock ends a run
ALGORITHMS = {
    "PPO": partial(
        PPO,
        n_steps=32,
        batch_size=576,
        n_epochs=3,
        learning_rate=2e-3,
        gae_lambda=0.8,
        policy_kwargs={"activation_fn": torch.nn.ReLU},
    ),
    "DQN": partial(
        DQN,
        buffer_size=330_000,  # a whole game
        batch_size=128,
        learning_rate=1e-3,
        learning_starts=2000,
        train_freq=1,
        target_update_interval=10_000,
        exploration_fraction=100_000 / ENDLESS,
        exploration_final_eps=0.1,
    ),
}


class BothFlagsAtTheEnd(BaseParallelWrapper):
    """`black_death_v3` ends a game only on both flags. Else it steps on, and MAgent2 segfaults."""

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if not self.env.agents:
            terminated = truncated = dict.fromkeys(terminated, True)
        return observations, rewards, terminated, truncated, infos


def make_envs(library):
    if library == "supersuit_next":
        return sn.sb3.make_vec(BATTLE)
    one = supersuit.pettingzoo_env_to_vec_env_v1(
        supersuit.black_death_v3(BothFlagsAtTheEnd(BATTLE()))
    )
    with warnings.catch_warnings(action="ignore"):  # SB3 finds no render_mode on it
        return supersuit.concat_vec_envs_v1(one, 1, 0, "stable_baselines3")


def score(policy, games):
    """PPO samples its actions, and DQN takes its best."""
    with sn.make_vec(partial(BATTLE, max_cycles=200)) as envs:
        played = sn.evaluate(envs, policy, games, seed=12345, deterministic=isinstance(policy, DQN))
    return played.mean_return.mean


class Stopwatch(BaseCallback):
    """Scores the model at each mark, and stops it at the last. Its own work is not timed."""

    def __init__(self, marks, games):
        super().__init__()
        self.marks, self.games, self.seconds, self.padding = marks, games, 0.0, 0
        self.points = []  # seconds, rows, rows of padding and the score

    def _on_training_start(self):
        self.since = time.perf_counter()

    def _on_step(self):
        self.seconds += time.perf_counter() - self.since
        rows = self.locals["new_obs"]
        self.padding += np.count_nonzero(~rows.any(axis=(1, 2, 3)))  # the living see themselves
        while len(self.points) < len(self.marks) and self.seconds >= self.marks[len(self.points)]:
            scored = score(self.model, self.games)
            self.points.append((self.seconds, self.num_timesteps, self.padding, scored))
        self.since = time.perf_counter()
        return len(self.points) < len(self.marks)


def run(algorithm, library, seed, arguments):
    watch = Stopwatch(MARKS * arguments.seconds, arguments.games)
    with closing(make_envs(library)) as envs:
        set_random_seed(seed)  # SuperSuit's adapter cannot take a model's seed
        envs.action_space.seed(seed)
        ALGORITHMS[algorithm]("MlpPolicy", envs, gamma=0.9, device="cpu").learn(ENDLESS, watch)
    scores = (f"{point[-1]:.2f}" for point in watch.points)
    print(f"{algorithm}, {library}, seed {seed}:", *scores, flush=True)
    return watch.points


def report(runs, random_play, image):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    table = []
    for algorithm, panel in zip(ALGORITHMS, panels, strict=True):
        for library, colour in LIBRARIES.items():
            seconds, rows, padding, scores = np.transpose(runs[algorithm, library], (2, 0, 1))
            panel.plot(seconds.T, scores.T, color=colour, alpha=0.35, linewidth=1)
            panel.plot(seconds.mean(0), scores.mean(0), "o-", ms=3, color=colour, label=library)
            reached = [times[good] for times, good in zip(seconds, scores >= TARGET, strict=True)]
            table.append(
                [
                    f"{algorithm}, {library}",
                    f"{padding[:, -1].sum() / rows[:, -1].sum():.0%}",
                    f"{(rows - padding)[:, -1].sum() / seconds[:, -1].sum():,.0f}",
                    ", ".join(f"{times[0]:.0f}" if len(times) else "never" for times in reached),
                    ", ".join(f"{value:.2f}" for value in scores[:, -1]),
                ]
            )
        panel.axhline(random_play, color="grey", linestyle="--", label="random play")
        panel.set(title=algorithm, xlabel="seconds of training", xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="return per agent")
    panels[0].legend(loc="center right")
    figure.suptitle("Stable-Baselines3 on MAgent2's battle: each seed, and their mean")
    figure.savefig(image, dpi=110)
    header = ["", "padding", "real steps per second", f"seconds to {TARGET}", "last return"]
    print_table(header, table)
    print(f"Random play scores {random_play:.2f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=36, help="of training in each run")
    parser.add_argument("--games", type=int, default=3, help="for each score")
    parser.add_argument("--image", type=Path, default=Path("docs/images/sb3_padding.png"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    runs = {(algorithm, library): [] for algorithm in ALGORITHMS for library in LIBRARIES}
    for seed in range(arguments.seeds):
        for (algorithm, library), own in runs.items():
            own.append(run(algorithm, library, seed, arguments))
    report(runs, score(sn.RandomPolicy(seed=0), arguments.games), arguments.image)


if __name__ == "__main__":
    main()
