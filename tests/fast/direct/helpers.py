"""A plain loop as the oracle, and small AEC envs."""

import copy
import pickle
from collections import Counter

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from supersuit_next._fast.direct.driver import direct_driver, path_of


def is_direct(driver):
    """Whether stepping a result of `direct_driver` takes the direct path."""
    return path_of(driver, None)[0] == "direct"


def assert_same(a, b):
    """Equal in type, order and every bit."""
    assert type(a) is type(b)
    if isinstance(a, dict):
        assert list(a) == list(b)
        assert_same(list(a.values()), list(b.values()))
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    elif isinstance(a, np.ndarray):
        assert (a.dtype, a.shape, a.flags.writeable) == (b.dtype, b.shape, b.flags.writeable)
        bits = f"u{a.itemsize}"
        assert np.array_equal(a.view(bits), b.view(bits))
    else:
        assert pickle.dumps(a) == pickle.dumps(b), (a, b)


def random_action(space, rng):
    if isinstance(space, Discrete):
        return rng.integers(space.n)
    spill = 0.5 if rng.random() < 0.1 else 0.0
    return rng.uniform(space.low - spill, space.high + spill).astype(space.dtype)


def play(driver, seed):
    """Return all that one episode gives, for envs that cannot be run side by side."""
    rng = np.random.default_rng(0)
    results = [driver.reset(seed=seed)]
    while driver.agents:
        actions = {agent: random_action(driver.action_space(agent), rng) for agent in driver.agents}
        results.append(driver.step(actions))
    return results


def state_of(env):
    try:
        return env.state()
    # rps hides the method behind a dict, and multiwalker's fails once a walker is removed.
    except (NotImplementedError, TypeError, AttributeError) as error:
        return type(error)


def play_both(make, *, episodes=2, direct=None, act=random_action, seed=1):
    """Hold the driver equal to the plain path over whole episodes, and count what happened."""
    plain, env = make(), make()
    driver = direct_driver(env, direct)
    assert is_direct(driver)
    rng, seen = np.random.default_rng(seed), Counter()
    for episode in range(episodes):
        first = None if episode else seed
        before = plain.reset(seed=first), driver.reset(seed=first)
        assert_same(*before)
        while plain.agents:
            actions = {agent: act(plain.action_space(agent), rng) for agent in plain.agents}
            expected = plain.step(copy.deepcopy(actions))
            got = driver.step(copy.deepcopy(actions))
            assert_same(expected, got)
            assert plain.agents == driver.agents == env.agents
            # The last step's observations must not have been overwritten.
            assert_same(before[0][0], before[1][0])
            before = expected, got
            _, rewards, terminated, truncated, _ = got
            seen["steps"] += 1
            seen["rewarded"] += any(rewards.values())
            seen["terminated"] += any(terminated.values())
            seen["truncated"] += any(truncated.values())
            seen["early deaths"] += any(terminated.values()) and bool(plain.agents)
            seen["out of bounds"] += any(
                not plain.action_space(agent).contains(action) for agent, action in actions.items()
            )
        assert is_direct(driver)
    assert_same(state_of(plain), state_of(env))
    if plain.render_mode == "rgb_array":
        assert_same(plain.render(), env.render())
    plain.close()
    env.close()
    return seen


class Toy(AECEnv):
    """Two agents and four cycles; "b" dies after the second. It keeps the actions that it gets."""

    def __init__(self, space=None):
        self.metadata = {"is_parallelizable": True}
        self.render_mode = None
        self.possible_agents = ["a", "b"]
        self.space = Discrete(3) if space is None else space
        self.received = []
        self.closed = False

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (2,), np.float64)

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.options = options
        self.agents = self.possible_agents[:]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection, self.cycle = "a", 0

    def observe(self, agent):
        return np.array([self.cycle, 0.0])

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self.received.append(action)
        self.rewards = dict.fromkeys(self.agents, 0.1)
        self.agent_selection = self.agents[(self.agents.index(agent) + 1) % len(self.agents)]
        if agent == self.agents[-1]:
            self.cycle += 1
            if self.cycle == 2:
                self.terminations["b"] = True
            self.truncations["a"] = self.cycle == 4
            self._deads_step_first()

    def close(self):
        self.closed = True


def wrap(raw, wrappers=(AssertOutOfBoundsWrapper, OrderEnforcingWrapper)):
    for wrapper in wrappers:
        raw = wrapper(raw)
    return aec_to_parallel(raw)
