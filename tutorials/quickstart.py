"""Train three agents to cover three landmarks, score them, and save an animation.

It takes about a minute on two cores: python tutorials/quickstart.py
"""

import os
import time

import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from tqdm import trange

import supersuit_next as sn

BUDGET = float(os.environ.get("TUTORIAL_BUDGET", 1))  # 0.1 trains for a tenth as long
UPDATES = max(1, round(170 * BUDGET))
torch.set_num_threads(1)  # the network is small, so the cores are better spent on the envs

# 32 copies of the game, with 3 agents each. One policy plays all 96 rows.
envs = sn.sb3.make_vec(simple_spread_v4.parallel_env, num_copies=32, num_workers=2)
model = PPO(
    "MlpPolicy",
    envs,
    n_steps=25,
    batch_size=600,
    n_epochs=5,
    learning_rate=2e-3,
    gamma=0.9,
    gae_lambda=0.8,
    policy_kwargs={"activation_fn": torch.nn.ReLU},
    seed=0,
    device="cpu",
)

start = time.perf_counter()
for _ in trange(UPDATES, desc="training", unit="update"):
    model.learn(model.n_steps * envs.num_envs, reset_num_timesteps=False)
seconds, steps = time.perf_counter() - start, model.num_timesteps
print(f"{steps:,} agent steps in {seconds:.0f} s: {steps / seconds:,.0f} per second")


def random_play(observations):
    return [envs.action_space.sample() for _ in observations]


print("Return per agent, over 200 games:")
for name, policy in [("random play", random_play), ("trained", model)]:
    mean, low, high = sn.evaluate(envs, policy, episodes=200, seed=1).mean_return
    print(f"  {name:<12}{mean:6.1f}   (95%: {low:.1f} to {high:.1f})")
envs.close()

screens = sn.make_vec(simple_spread_v4.parallel_env, 4, env_kwargs={"render_mode": "rgb_array"})
with sn.wrappers.RecordVideo(screens, "simple_spread.gif", scale=0.4) as filmed:
    sn.evaluate(filmed, model, episodes=4, seed=2)
print("Saved four games to simple_spread.gif")
