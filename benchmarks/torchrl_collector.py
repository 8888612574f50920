"""TorchRL's collector on simple_spread: through `make_env`, its own wrapper, and on VMAS.

A frame is one step of one copy. Each collector has the same small policy, and each of its batches
is one whole game of every copy, so resets count. VMAS's simple_spread is a rewrite of the game in
torch, with other observations, and does not play mpe2's games.
"""

import argparse
import warnings
from functools import partial

import torch
from mpe2 import simple_spread_v4
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper, SerialEnv, VmasEnv

import supersuit_next as sn
from benchmarks.timing import print_table, time_interleaved

GAME_LENGTH = 25
BASELINE = "PettingZooWrapper in a SerialEnv"


class Actor(nn.Module):
    """Two hidden layers of 64, shared by the agents, and a sample of one of the five moves."""

    def __init__(self, inputs):
        super().__init__()
        hidden = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
        self.logits = nn.Sequential(*hidden, nn.Linear(64, 5))

    def forward(self, observation):
        return torch.distributions.Categorical(logits=self.logits(observation)).sample()


def make_envs(copies):
    def wrapped():
        return PettingZooWrapper(simple_spread_v4.parallel_env(), use_mask=True)

    return {
        BASELINE: SerialEnv(copies, wrapped),
        "VmasEnv": VmasEnv(
            "simple_spread",
            num_envs=copies,
            continuous_actions=False,
            categorical_actions=True,
            max_steps=GAME_LENGTH,
        ),
        "sn.torchrl.make_env": sn.torchrl.make_env(simple_spread_v4, copies),
    }


def make_collector(env, frames):
    group, _ = env.action_key
    actor = Actor(env.observation_spec[group, "observation"].shape[-1])
    policy = TensorDictModule(actor, [(group, "observation")], [env.action_key])
    return Collector(env, policy, frames_per_batch=frames, auto_register_policy_transforms=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "PettingZoo in TorchRL is tested")
    torch.set_num_threads(1)

    frames = arguments.copies * GAME_LENGTH
    envs = make_envs(arguments.copies)
    collectors = {name: make_collector(env, frames) for name, env in envs.items()}
    batches = {name: partial(next, iter(each)) for name, each in collectors.items()}
    seconds = time_interleaved(batches, rounds=arguments.rounds, round_seconds=0.3)
    print_table(
        [f"simple_spread, {arguments.copies} copies", "frames a second", "ratio"],
        [
            [name, f"{frames / each:,.0f}", f"{seconds[BASELINE] / each:.1f}"]
            for name, each in seconds.items()
        ],
    )
    for collector in collectors.values():
        collector.shutdown()


if __name__ == "__main__":
    main()
