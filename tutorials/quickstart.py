"""Train three agents to cover three landmarks, score them, and save an animation.

It takes about a minute: python tutorials/quickstart.py [seed]

The rewards are the env's own. The policy gets one piece of help, through two of the env's
arguments: each agent sees the landmarks, and the other agents, sorted nearest first.
"""

import os
import sys
import time
from functools import partial

import numpy as np
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

import supersuit_next as sn

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
STEPS = 1_200_000 * float(os.environ.get("TUTORIAL_BUDGET", 1))  # 0.1 trains for a tenth as long
torch.set_num_threads(1)  # the network is too small to gain from more

game = partial(simple_spread_v4.parallel_env, num_landmark_neighbors=3, num_agent_neighbors=2)

# 128 copies of the game, with 3 agents each. One policy plays all 384 rows.
envs = sn.sb3.make_vec(game, num_copies=128)
model = PPO(
    "MlpPolicy",
    envs,
    n_steps=25,
    batch_size=1200,
    n_epochs=4,
    learning_rate=lambda share_left: 3e-3 * max(share_left, 0),
    gamma=0.9,
    gae_lambda=0.8,
    policy_kwargs={"activation_fn": torch.nn.ReLU},
    seed=SEED,
    device="cpu",
)

print(f"Training for {STEPS:,.0f} agent steps, which takes about a minute...")
start = time.perf_counter()
model.learn(int(STEPS))
seconds = time.perf_counter() - start
print(f"That took {seconds:.0f} s: {model.num_timesteps / seconds:,.0f} steps per second.")

print("Over 200 games: the return per agent, and the share of landmarks covered at the end")
with sn.make_vec(game, 20, env_kwargs={"benchmark_data": True}) as judged:
    for name, policy in [("random play", sn.RandomPolicy(seed=0)), ("trained", model)]:
        result = sn.evaluate(judged, policy, episodes=200, seed=1)
        mean, low, high = result.mean_return
        covered = np.mean([infos["agent_0"]["benchmark_data"][3] for infos in result.final_infos])
        print(f"  {name:<12}{mean:6.1f}   (95%: {low:.1f} to {high:.1f})   {covered / 3:4.0%}")

screens = sn.make_vec(game, 4, env_kwargs={"render_mode": "rgb_array"})
with sn.wrappers.RecordVideo(screens, "simple_spread.gif", scale=0.3) as filmed:
    sn.evaluate(filmed, model, episodes=4, seed=2)
print("Saved four games to simple_spread.gif")
