"""The runs that the stored files stopped. Run as a module, it writes those of a new version."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

import supersuit_next as sn
from supersuit_next import wrappers
from supersuit_next._resume.envelope import STATE
from tests.resume.stored.games import Nim, OneEnv, Race, SavedNim, SavedRace

FOLDER = Path(__file__).parent
VERSION = STATE.version
STOP = 9  # steps
ROLLOUT = 3 * 6


class Counter:
    """A recurrent model, whose move depends on how many it has made and on its oldest frame."""

    def predict(self, observations, state, episode_start, action_masks):
        count = (0 if state is None else state[0]) * ~episode_start[None] + 1
        return pick(action_masks, count[0] + observations[:, 0, 0].astype(int)), (count,)


def pick(masks, numbers):
    """A legal action for each row."""
    return (masks * ((np.arange(3) + numbers[:, None]) % 3 + 1)).argmax(axis=1)


def wrapped(envs):
    envs = wrappers.FrameStackObservation(wrappers.NormalizeObservation(envs, clip=5), 2)
    return wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(envs))


def with_pool(view_against):
    stacked = wrappers.FrameStackObservation(view_against(sn.RandomPolicy(), trained=True), 2)
    pool = sn.OpponentPool([sn.RandomPolicy(seed=1), sn.FrozenPolicy(Counter(), stacked)])
    (view := view_against(pool, trained=False)).pool = pool
    return wrapped(view)


def seats(opponent, trained):
    games = sn.make_turn_based(Nim, 4, resumable=True, autoreset_mode="SameStep")
    return games.view(["first", "second"], opponent)


def team(opponent, trained):
    own, other = ("blue", "red") if trained else ("red", "blue")
    return sn.make_teams(Race, 4, resumable=True).view(own, {other: opponent})


def filmed():
    options = {"with_state": True, "done_signal": "sticky", "autoreset_options": {"level": 2}}
    envs = sn.make_vec(Race, 3, resumable=True, **options)
    never = {"episode_trigger": lambda game: False, "video_format": "gif"}
    return wrapped(wrappers.RecordVideo(envs, tempfile.gettempdir(), **never))


RUNS = {
    "wrappers": filmed,
    "teams": lambda: wrapped(sn.make_teams(SavedRace, 2, resumable=True)),
    "a team's view": partial(with_pool, team),
    "a seat's view": partial(with_pool, seats),
    "turns": partial(sn.make_turn_based, SavedNim, 2, resumable=True),
    "one Gymnasium env": partial(sn.make_vec, OneEnv, 4, resumable=True, split_agents=True),
}


def advance(envs, step):
    if envs.metadata.get("name") == "race" and step in (1, STOP - 1):
        envs.set_attr("boost", step)

    def actions(masks):
        return pick(masks, step + np.arange(len(masks)))

    masks = envs.action_masks()
    by_team = isinstance(masks, dict)
    return envs.step({team: actions(x) for team, x in masks.items()} if by_team else actions(masks))


def played_to_the_stop(name):
    envs = RUNS[name]()
    envs.reset(seed=0)
    for step in range(STOP):
        observations = advance(envs, step)[0]
    return envs, observations


def model(seed=0):
    envs = sn.sb3.SB3VecEnv(sn.make_vec(Race, 2, resumable=True, autoreset_mode="SameStep"))
    envs = VecFrameStack(VecNormalize(VecMonitor(envs)), 2)
    small = {"lstm_hidden_size": 2, "net_arch": [], "ortho_init": False}
    settings = {"n_steps": 3, "batch_size": 9, "n_epochs": 1, "seed": seed, "device": "cpu"}
    return RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=small, **settings)


class Snapshots(BaseCallback):
    def _on_step(self):
        if self.n_calls % 4 == 0:
            self.pool.add(self.model)
        return True


def job():
    """An off-policy model in self-play, and its callback."""
    callback = Snapshots()
    callback.pool = sn.OpponentPool([sn.RandomPolicy(seed=0)])
    teams = sn.make_teams(Race, 3, resumable=True, autoreset_mode="SameStep")
    envs = sn.sb3.SB3VecEnv(teams.view("red", {"blue": callback.pool}))
    constant = {"exploration_initial_eps": 0.5, "exploration_final_eps": 0.5}
    small = {"buffer_size": 90, "learning_starts": 6, "policy_kwargs": {"net_arch": []}}
    return DQN("MlpPolicy", envs, seed=0, device="cpu", **constant, **small), callback


if __name__ == "__main__":
    with patch("supersuit_next.wrappers._statistics.time", perf_counter=lambda: 0.0):
        states = {name: played_to_the_stop(name)[0].state_dict() for name in RUNS}
    with (FOLDER / f"states_v{VERSION}.pt").open("xb") as file:  # never over a released one
        torch.save(states, file)
    sn.sb3.save_checkpoint(FOLDER / f"checkpoint_v{VERSION}.pt", model().learn(3 * ROLLOUT))
    learner, callback = job()
    sn.sb3.learn(learner, 72, checkpoint=FOLDER / f"job_v{VERSION}.pt", callback=callback)
