"""A policy that shows what it saw, the stacks that it trains under, and plain loops."""

import zlib
from functools import partial

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from supersuit_next._core.spaces import SpaceTree
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from tests.toys import Toy

AGENTS = ["red_0", "blue_0", "red_1", "blue_1"]
normalize = partial(NormalizeObservation, epsilon=1e-3, clip=1.25)
STACKS = {
    "bare": [],
    "normalize_stack": [normalize, partial(FrameStackObservation, stack_size=3)],
    "stack_normalize": [partial(FrameStackObservation, stack_size=2), normalize],
    "twice": [
        partial(FrameStackObservation, stack_size=2),
        normalize,
        partial(FrameStackObservation, stack_size=3, padding_type="zero"),
    ],
}


def unequal(**kwargs):
    """Two teams with unequal spaces, whose agents are born and die at random."""
    boxes = {"red": spaces.Box(1, 3, (4,)), "blue": spaces.Box(2, 5, (2,))}
    moves = {"red": spaces.Discrete(7), "blue": spaces.Discrete(4, start=1)}
    by_agent = [{a: each[a[:-2]] for a in AGENTS} for each in (boxes, moves)]
    return Toy(AGENTS, (4, 8), "random", *by_agent, reuse=True, **kwargs)


class Hasher:
    """Each action depends on every byte of its row's observation, and on its dtype and shape."""

    def __init__(self, envs):
        self.tree = SpaceTree(envs.single_observation_space)
        self.space = envs.single_action_space

    def __call__(self, observations):
        actions = []
        for seed in self.seeds(observations):
            self.space.seed(seed)
            actions.append(self.space.sample())
        return concatenate(self.space, actions, create_empty_array(self.space, len(actions)))

    def seeds(self, observations):
        parts = [leaf.pick(observations) for leaf in self.tree.leaves]
        form = str([(part.shape[1:], part.dtype.name) for part in parts]).encode()
        rows = zip(*parts, strict=True)
        return [zlib.crc32(b"".join([form, *(x.tobytes() for x in row)])) for row in rows]


class MaskedHasher(Hasher):
    """Likewise, among the legal actions, so that each depends on the mask too."""

    def __call__(self, observations, action_masks):
        assert action_masks.shape[1] == self.space.n
        pairs = zip(self.seeds(observations), map(np.flatnonzero, action_masks), strict=True)
        return np.array([self.space.start + legal[seed % len(legal)] for seed, legal in pairs])


def trained(envs, stack, policy=None):
    """`envs` under the wrappers, whose statistics have learned something and then stopped."""
    layers = [envs := wrapper(envs) for wrapper in STACKS.get(stack, stack)]
    envs.reset(seed=100)
    envs.action_space.seed(0)
    for _ in range(10):
        envs.step(envs.action_space.sample() if policy is None else policy(envs))
    for layer in layers:
        if isinstance(layer, NormalizeObservation):
            layer.update_running_mean = False
    return envs


def play_parallel(env, frozen, seeds):
    """Each game's return by agent, on one plain env."""
    games = []
    for seed in seeds:
        (observations, infos), returns = env.reset(seed=int(seed)), {}
        frozen.reset()
        while env.agents:
            actions = frozen.act({agent: observations[agent] for agent in env.agents}, infos)
            assert all(actions[agent] in env.action_space(agent) for agent in env.agents)
            observations, rewards, _, _, infos = env.step(actions)
            for agent, reward in rewards.items():
                returns[agent] = returns.get(agent, 0) + reward
        games.append([returns.get(agent, 0) for agent in env.possible_agents])
    return games


def play_turns(env, players, seeds):
    """Each game's return by player, on one plain turn-based env."""
    games = []
    for seed in seeds:
        env.reset(seed=int(seed))
        returns = dict.fromkeys(env.possible_agents, 0)
        for frozen in players.values():
            frozen.reset()
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            returns[agent] += reward
            if terminated or truncated:
                env.step(None)
                continue
            masks = {agent: env.action_mask()} if hasattr(env, "action_mask") else None
            moves = players[agent].act({agent: observation}, {agent: info}, action_masks=masks)
            env.step(moves[agent])
        games.append(list(returns.values()))
    return games
