"""One small battle, behind the interfaces of SMAClite, SMAC and EPyMARL."""

import gymnasium
import numpy as np
from gymnasium import spaces

CHOICES = (4, 4, 3)  # the last unit has fewer actions, but its mask is as wide as the others'


class Battle:
    """Unit 0 falls at step 2, and may then only wait. The team wins once it has scored 14."""

    def begin(self, seed):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.t = self.score = 0
        self.draw()

    def draw(self):
        self.legal = np.zeros((3, 4))
        for unit, choices in enumerate(CHOICES):
            self.legal[unit, self.random.integers(1, choices, 2)] = 1
        if self.t >= 2:
            self.legal[0] = [1, 0, 0, 0]

    def fight(self, actions):
        assert all(type(action) is int for action in actions)
        assert self.legal[range(3), actions].all(), "illegal"
        self.t, self.score = self.t + 1, self.score + (reward := sum(actions))
        self.draw()
        return float(reward), self.score >= 14

    def get_obs(self):
        return [np.float32([self.t, unit]) for unit in range(3)]

    def get_state(self):
        return np.array([self.t, self.score], np.float64)

    def get_avail_actions(self):
        return list(self.legal)


class Lite(Battle, gymnasium.Env):
    observation_space = spaces.Tuple([spaces.Box(0, 9, (2,))] * 3)
    action_space = spaces.Tuple(map(spaces.Discrete, CHOICES))
    state_size = 2

    def __init__(self, infos=lambda legal: {}):
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        return tuple(self.get_obs()), self.infos(list(self.legal))

    def step(self, actions):
        reward, won = self.fight(actions)
        return (
            tuple(self.get_obs()),
            reward,
            won,
            self.t == 3 and not won,
            self.infos(list(self.legal)),
        )


class Smac(Battle):
    closed = False

    def get_env_info(self):
        return {"n_agents": 3, "n_actions": 4, "obs_shape": 2, "state_shape": 2}

    def get_state_size(self):
        return 2

    def seed(self, seed):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.begin(None)
        return self.get_obs(), self.get_state()

    def step(self, actions):
        reward, won = self.fight(actions)
        out_of_time = {"episode_limit": True} if self.t == 3 and not won else {}
        return reward, won or self.t == 3, {"battle_won": won, **out_of_time}

    def close(self):
        self.closed = True


class Epymarl(Smac):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return self.get_obs(), {}

    def step(self, actions):
        reward, won = self.fight(actions)
        return None, reward, won, self.t == 3 and not won, {"battle_won": won}
