"""Short versions of the scripts that SuperSuit's users have, with only the import changed."""

from contextlib import closing
from pathlib import Path

import ale_py
import numpy as np
import torch
from mpe2 import simple_speaker_listener_v4
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import knights_archers_zombies_v11, pistonball_v6
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import supersuit_next as ss


def train(env, policy, steps, num_cpus):
    """Train on two copies, and return the model and the lengths of the episodes."""
    env = ss.pettingzoo_env_to_vec_env_v1(env)
    env = ss.concat_vec_envs_v1(env, 2, num_cpus=num_cpus, base_class="stable_baselines3")
    assert env.unwrapped.metadata.get("name")
    with closing(VecMonitor(env)) as env:
        size = steps * env.num_envs
        model = PPO(policy, env, n_steps=steps, batch_size=size, n_epochs=1, seed=0, device="cpu")
        before = model.policy.action_net.weight.detach().clone()
        model.learn(total_timesteps=2 * size)
    assert not torch.equal(model.policy.action_net.weight, before)
    return model, [episode["l"] for episode in model.ep_info_buffer]


def test_pistonball(tmp_path):
    def preprocess(env):
        env = ss.color_reduction_v0(env, mode="B")
        env = ss.resize_v1(env, x_size=84, y_size=84)
        return ss.frame_stack_v1(env, 3)

    env = preprocess(pistonball_v6.parallel_env(n_pistons=4, max_cycles=4))
    model, lengths = train(env, "CnnPolicy", steps=4, num_cpus=2)
    assert len(lengths) >= 16
    model.save(tmp_path / "policy")

    model = PPO.load(tmp_path / "policy", device="cpu")
    env, moves = preprocess(pistonball_v6.env(n_pistons=4, max_cycles=2)), 0
    env.reset(seed=0)
    for _ in env.agent_iter():
        observation, _, terminated, truncated, _ = env.last()
        done = terminated or truncated
        env.step(None if done else model.predict(observation, deterministic=True)[0])
        moves += not done
    assert moves == 8


def test_knights_archers_zombies():
    env = knights_archers_zombies_v11.parallel_env(spawn_delay=2, max_zombies=20)
    env = ss.black_death_v3(env)
    env.reset(seed=0)
    model, lengths = train(env, "MlpPolicy", steps=90, num_cpus=1)
    assert lengths and lengths[:4] == lengths[:1] * 4  # the dead finish with the rest
    observations = model.rollout_buffer.observations
    assert not observations.reshape(len(observations), -1).any(axis=1).all()  # some had died


def test_two_player_pong_in_a_cleanrl_loop():
    env = pong_v3.parallel_env(max_cycles=40, auto_rom_install_path=Path(ale_py.__file__).parent)
    env = ss.max_observation_v0(env, 2)
    env = ss.frame_skip_v0(env, 4)
    env = ss.clip_reward_v0(env, lower_bound=-1, upper_bound=1)
    env = ss.color_reduction_v0(env, mode="B")
    env = ss.resize_v1(env, x_size=84, y_size=84)
    env = ss.frame_stack_v1(env, 4)
    env = ss.agent_indicator_v0(env, type_only=False)
    env = ss.pettingzoo_env_to_vec_env_v1(env)
    envs = ss.concat_vec_envs_v1(env, 2, num_cpus=0, base_class="gymnasium")
    envs.single_observation_space = envs.observation_space
    envs.single_action_space = envs.action_space
    envs.is_vector_env = True

    torch.manual_seed(0)
    actor = torch.nn.Linear(84 * 84 * 6, envs.single_action_space.n)
    next_obs, _ = envs.reset(seed=1)
    dones = torch.zeros((24, 4))
    for step in range(24):
        logits = actor(torch.Tensor(next_obs).flatten(1) / 255)
        action = torch.distributions.Categorical(logits=logits).sample()
        next_obs, reward, termination, truncation, info = envs.step(action.cpu().numpy())
        dones[step] = torch.maximum(torch.Tensor(termination), torch.Tensor(truncation))
        assert torch.tensor(reward).view(-1).abs().max() <= 1
        assert ["terminal_observation" in item for item in info] == dones[step].bool().tolist()
    envs.close()
    assert dones.sum(dim=0).tolist() == [2] * 4
    assert (next_obs[:, 0, 0, 4:] > 0).tolist() == [[True, False], [False, True]] * 2
    assert np.ptp(next_obs[..., 3]) > 0


def test_padded_speaker_listener():
    env = simple_speaker_listener_v4.parallel_env(max_cycles=5)
    env = ss.pad_action_space_v0(ss.pad_observations_v0(env))
    _, lengths = train(env, "MlpPolicy", steps=10, num_cpus=0)
    assert lengths == [5] * 16
