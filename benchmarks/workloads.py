"""Envs that do no work, so that the library around them is what is timed."""

import time
from functools import partial

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

EPISODE_STEPS = 200


class Idle(ParallelEnv):
    """Returns results that it made in advance, and truncates everyone every `EPISODE_STEPS`."""

    render_mode = None

    def __init__(self, agents, shape, dtype=np.float32, info=dict):
        self.metadata = {"name": "idle"}
        self.possible_agents = names = [f"agent_{i}" for i in range(agents)]
        self._observation_space = spaces.Box(0, 255, shape, dtype)
        self._action_space = spaces.Discrete(5)
        rng = np.random.default_rng(0)
        self._observations = {a: rng.integers(256, size=shape).astype(dtype) for a in names}
        self._rewards = dict.fromkeys(names, 1.0)
        self._no, self._yes = dict.fromkeys(names, False), dict.fromkeys(names, True)
        self._new_info = info
        self._infos = self._new_infos()

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        self.agents, self._steps = list(self.possible_agents), 0
        return self._observations, self._new_infos()

    def step(self, actions):
        self._steps += 1
        if self._steps < EPISODE_STEPS:
            return self._observations, self._rewards, self._no, self._no, self._infos
        self.agents = []
        # New infos, because some peers write the last observation into them.
        return self._observations, self._rewards, self._no, self._yes, self._new_infos()

    def _new_infos(self):
        return {agent: self._new_info() for agent in self.possible_agents}


class Uneven(Idle):
    """Of every twenty steps, a random one takes 50 ms, as a slow reset might, and the rest 0.5."""

    def __init__(self, sleeps):
        super().__init__(4, (16,))
        self._sleeps = sleeps
        self._rng = np.random.default_rng()
        self._coming = []

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        return super().reset()

    def step(self, actions):
        self._coming = self._coming or self._rng.permutation([0.05] + [0.0005] * 19).tolist()
        seconds = self._coming.pop()
        if self._sleeps:
            time.sleep(seconds)
        else:
            done = time.thread_time() + seconds
            while time.thread_time() < done:
                pass
        return super().step(actions)


def small_info():
    return {"energy": 0.5, "hits": 3, "position": np.zeros(2)}


def mask_info():
    return {"action_mask": np.array([1, 1, 0, 1, 0], np.int8)}


WORKLOADS = {  # name: (copies, factory)
    "tiny": (16, partial(Idle, 8, (16,))),
    "infos": (16, partial(Idle, 8, (16,), info=small_info)),
    "pixels": (16, partial(Idle, 4, (84, 84, 4), np.uint8)),
    "crowd": (4, partial(Idle, 256, (32,))),
}
MASKED = (16, partial(Idle, 8, (16,), info=mask_info))
