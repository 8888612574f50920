"""The Stable-Baselines3 adapter beside SuperSuit's: python -m benchmarks.sb3_adapter"""

import argparse
import itertools
from contextlib import ExitStack, closing

import numpy as np
import supersuit
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

import supersuit_next as sn
from benchmarks.timing import print_table, time_interleaved
from benchmarks.workloads import EPISODE_STEPS, WORKLOADS

PEER = "SuperSuit"
PPO_COPIES = 32
PPO_SETTINGS = {"n_steps": 25, "batch_size": 600, "n_epochs": 5}  # the others are SB3's defaults


def adapters(factory, copies, stack):
    """Each rival `VecEnv`. Only `sb3.make_vec` also keeps episode statistics."""

    def two_calls(library):
        one = library.pettingzoo_env_to_vec_env_v1(factory())
        return library.concat_vec_envs_v1(one, copies, base_class="stable_baselines3")

    made = {
        PEER: two_calls(supersuit),
        "sb3.make_vec": sn.sb3.make_vec(factory, copies),
        "concat_vec_envs_v1": two_calls(sn),
    }
    return {name: stack.enter_context(closing(envs)) for name, envs in made.items()}


def episode(envs):
    """A function that plays one whole episode, so that its end is always paid for."""
    batches = np.random.default_rng(0).integers(envs.action_space.n, size=(32, envs.num_envs))
    last = [envs.reset()]

    def play():
        for actions in itertools.islice(itertools.cycle(batches), EPISODE_STEPS):
            last[0] = envs.step(actions)

    return play


def update(envs):
    """A function that collects one rollout and trains PPO on it."""
    model = PPO("MlpPolicy", envs, device="cpu", **PPO_SETTINGS)
    return lambda: model.learn(model.n_steps * model.n_envs, reset_num_timesteps=False)


def measure(name, rounds):
    """Each rival's agent steps per second."""
    if name == "ppo":
        copies, factory = PPO_COPIES, simple_spread_v4.parallel_env
        work, steps = update, PPO_SETTINGS["n_steps"]
    else:
        (copies, factory), work, steps = WORKLOADS[name], episode, EPISODE_STEPS
    with ExitStack() as stack:
        rivals = adapters(factory, copies, stack)
        calls = {rival: work(envs) for rival, envs in rivals.items()}
        seconds = time_interleaved(calls, rounds=rounds, round_seconds=0.05)
        return {rival: steps * rivals[rival].num_envs / each for rival, each in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "ppo"])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    results = {name: measure(name, arguments.rounds) for name in arguments.workloads}

    print("The floor is 2x on the workloads that do no work. ppo is training on simple_spread.\n")
    print_table(
        ["agent steps per second", *next(iter(results.values()))],
        (
            [name, *(f"{speed:,.0f} ({speed / speeds[PEER]:.1f}x)" for speed in speeds.values())]
            for name, speeds in results.items()
        ),
    )


if __name__ == "__main__":
    main()
