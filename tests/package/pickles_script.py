"""Pickles the kinds of object that `results_script.py` leaves out, each by itself.

Run with the release, it wrote `released_objects.pkl`, which maps each name to a pickle.
"""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.classic import rps_v2

import supersuit_next as sn
from supersuit_next import wrappers
from tests.toys import Toy


def first_cell(observations):
    """A policy whose actions show what it observed."""
    cells = observations.reshape(len(observations), -1)
    return (np.abs(cells).sum(axis=1) * 1000).astype(np.int64) % 5


def same(value, *spaces):
    return value


def spread(**arguments):
    return simple_spread_v4.parallel_env(max_cycles=4, **arguments)


class LastChange(wrappers.MultiAgentVecWrapper):
    def _after_reset(self, observations, infos, change):
        self.change = change
        return observations


def preprocessed():
    """An env in each of the preprocessing wrappers that arrays of numbers can go through."""
    env = sn.pad_observations_v0(sn.pad_action_space_v0(spread(continuous_actions=True)))
    env = sn.clip_actions_v0(sn.scale_actions_v0(sn.nan_zeros_v0(env), 0.5))
    env = sn.action_lambda_v1(sn.observation_lambda_v0(env, same, same), same, same)
    env = sn.reward_lambda_v0(sn.clip_reward_v0(sn.frame_skip_v0(env, 2)), same)
    env = sn.max_observation_v0(sn.delay_observations_v0(sn.sticky_actions_v0(env, 0.0), 1), 2)
    env = sn.flatten_v0(sn.reshape_v0(sn.dtype_v0(env, np.float64), (2, 9)))
    return sn.black_death_v3(sn.agent_indicator_v0(sn.frame_stack_v2(env, 2)))


def frozen():
    envs = sn.make_vec(spread, 2, pad=True, agent_id=True)
    envs = wrappers.FrameStackObservation(wrappers.NormalizeObservation(envs), 2)
    envs.reset(seed=0)
    return sn.FrozenPolicy(first_cell, envs)


def model_file():
    from stable_baselines3 import PPO

    from supersuit_next import sb3

    model = PPO(
        "MlpPolicy",
        sb3.make_vec(spread),
        n_steps=4,
        batch_size=4,
        n_epochs=1,
        seed=0,
        policy_kwargs={"net_arch": []},
    )
    model.learn(12).save(file := io.BytesIO())
    return file.getvalue()


def objects():
    envs = LastChange(sn.make_vec(Toy, 2))
    envs.reset(seed=0)
    (played := preprocessed()).reset(seed=1)
    pool = sn.OpponentPool([sn.RandomPolicy(seed=3), first_cell], weights=[1, 2], seed=5)
    pool.wins += 4
    errors = [sn.VecEnvError("plain"), sn.WorkerError("lost"), sn.StepTimeoutError("slow")]
    for misuse in (lambda: sn.make_vec(Toy, 0), lambda: sn.make_vec(3), envs.step_wait):
        try:
            misuse()
        except sn.VecEnvError as error:
            error.args = ("misuse",)
            errors.append(error)
    return {
        "errors": errors,
        "Change": envs.change,
        "Stepping": envs.unwrapped.stepping,
        "BatchedResult": sn.BatchedResult(np.zeros((2, 3))),
        "RandomPolicy": sn.RandomPolicy(seed=3),
        "OpponentPool": pool,
        "FrozenPolicy": frozen(),
        "preprocessed": preprocessed(),
        "preprocessed, after a reset": played,
        "preprocessed images": sn.resize_v1(sn.reshape_v0(spread(), (3, 6)), 4, 2),
        "preprocessed turns": sn.frame_skip_v0(sn.frame_stack_v1(rps_v2.env(), 2), 1),
        "one copy": sn.make_vec(spread()),
        "one copy, padded": sn.make_vec(spread, pad=True, agent_id=True),
        "one copy, by its old name": sn.pettingzoo_env_to_vec_env_v1(sn.flatten_v0(spread())),
        "model file": model_file(),
    }


if __name__ == "__main__":
    pickles = {name: pickle.dumps(each, protocol=4) for name, each in objects().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickles, protocol=4))
