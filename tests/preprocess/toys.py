"""Small envs of each kind, and plain loops that record all that an env gives."""

import copy

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

KINDS = ("parallel", "aec", "gym")
AGENTS = ("red_0", "red_1", "blue_0")
VECTOR = Box(-2, 3, (4,), np.float32)
GREY = Box(0, 255, (6, 5), np.uint8)
RGB = Box(0, 255, (6, 5, 3), np.uint8)


class ToyParallel(ParallelEnv):
    """Random observations and rewards. Each agent's info holds the action that it was given.

    Args:
        observations, actions: A space, or a list with one per agent.
        lives: For an agent that is not there throughout, the steps (born, dies) of each life.
        ending: The flag that the survivors get at step `length`.
        flag_deaths: Whether an agent that leaves early is flagged.
        reuse: Whether to write each agent's observations into one array.
    """

    render_mode = None

    def __init__(
        self,
        observations=VECTOR,
        actions=VECTOR,
        *,
        length=7,
        lives=None,
        ending="truncated",
        flag_deaths=True,
        reuse=False,
    ):
        self.metadata = {"name": "toy", "render_modes": []}
        self.possible_agents = list(AGENTS)
        self.observation_spaces, self.action_spaces = _each(observations), _each(actions)
        self.lives = {"red_1": [(0, 3)]} if lives is None else lives
        self.length, self.ending, self.flag_deaths, self.reuse = length, ending, flag_deaths, reuse
        self.np_random = np.random.default_rng(0)
        self.sources = copy.deepcopy(self.observation_spaces)
        self.arrays = {}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
            for place, source in enumerate(self.sources.values()):
                source.seed(seed * 10 + place)
        self.time = 0
        self.agents = self._alive()
        return self._observe(self.agents), {agent: {"options": options} for agent in self.agents}

    def step(self, actions):
        assert self.agents, "a finished game was stepped"
        infos = {agent: {"action": copy.deepcopy(actions[agent])} for agent in self.agents}
        self.time += 1
        alive, over = self._alive(), self.time == self.length
        infos |= {agent: {} for agent in alive if agent not in infos}
        rewards = {agent: float(self.np_random.integers(-12, 12)) / 4 for agent in infos}
        terminations = {
            agent: over and self.ending == "terminated" if agent in alive else self.flag_deaths
            for agent in infos
        }
        truncations = {
            agent: over and self.ending == "truncated" and agent in alive for agent in infos
        }
        self.agents = [] if over else alive
        return self._observe(infos), rewards, terminations, truncations, infos

    def _alive(self):
        return [
            agent
            for agent in AGENTS
            if any(born <= self.time < dies for born, dies in self.lives.get(agent, [(0, np.inf)]))
        ]

    def _observe(self, agents):
        observations = {agent: self.sources[agent].sample() for agent in agents}
        if not self.reuse:
            return observations
        for agent, observation in observations.items():
            self.arrays.setdefault(agent, observation)[...] = observation
        return {agent: self.arrays[agent] for agent in agents}


def _each(spaces):
    spaces = spaces if isinstance(spaces, list) else [spaces] * len(AGENTS)
    return {agent: copy.deepcopy(space) for agent, space in zip(AGENTS, spaces, strict=True)}


class ToyGym(gymnasium.Env):
    """The first agent of a `ToyParallel`."""

    def __init__(self, *args, **kwargs):
        self.game = ToyParallel(*args, **kwargs)
        self.observation_space = self.game.observation_space(AGENTS[0])
        self.action_space = self.game.action_space(AGENTS[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return tuple(each[AGENTS[0]] for each in self.game.reset(seed, options))

    def step(self, action):
        return tuple(each[AGENTS[0]] for each in self.game.step(dict.fromkeys(AGENTS, action)))


def toy(kind, *args, **kwargs):
    if kind == "gym":
        return ToyGym(*args, **kwargs)
    env = ToyParallel(*args, **kwargs)
    return parallel_to_aec(env) if kind == "aec" else env


def spaces_of(env):
    """Each agent's observation and action space. A Gymnasium env's one agent is None."""
    if isinstance(env, gymnasium.Env):
        return {None: (env.observation_space, env.action_space)}
    return {
        agent: (env.observation_space(agent), env.action_space(agent))
        for agent in env.possible_agents
    }


def play(env, *, seeds=(1, 2), spoil=None, keep=copy.deepcopy):
    """Play an episode per seed, and list a dict for each observation that an agent got.

    Args:
        spoil: Changes each random action, given it and a generator.
        keep: Applied to each observation as it comes.
    """
    rng = np.random.default_rng(0)
    samplers = {agent: copy.deepcopy(spaces[1]) for agent, spaces in spaces_of(env).items()}
    for place, sampler in enumerate(samplers.values()):
        sampler.seed(place)
    record, masks = [], {}

    def act(agent):
        action = samplers[agent].sample(masks.get(agent))
        return spoil(action, rng) if spoil else action

    def note(agent, observation, reward, terminated, truncated, info):
        if isinstance(observation, dict) and "action_mask" in observation:
            masks[agent] = observation["action_mask"].astype(np.int8)
        record.append(
            {
                "agent": agent,
                "observation": keep(observation),
                "reward": float(reward),
                "flags": (bool(terminated), bool(truncated)),
                "info": copy.deepcopy(info),
            }
        )
        return terminated or truncated

    for seed in seeds:
        first = env.reset(seed=seed, options={"episode": seed})
        if isinstance(env, gymnasium.Env):
            note(None, first[0], 0, False, False, first[1])
            while not note(None, *env.step(act(None))):
                pass
        elif isinstance(env, AECEnv):
            for agent in env.agent_iter():
                env.step(None if note(agent, *env.last()) else act(agent))
        else:
            for agent in sorted(first[0]):
                note(agent, first[0][agent], 0, False, False, first[1][agent])
            while env.agents:
                results = env.step({agent: act(agent) for agent in sorted(env.agents)})
                assert all(each.keys() == results[0].keys() for each in results)
                for agent in sorted(results[0]):
                    note(agent, *(each[agent] for each in results))
    return record


def column(record, key, agent=...):
    """One entry of each row, or of one agent's. "action" is what the env was given."""
    rows = [row for row in record if agent in (..., row["agent"])]
    if key == "action":
        return [row["info"]["action"] for row in rows if "action" in row["info"]]
    return [row[key] for row in rows]


def assert_equal(got, expected, within=0):
    """Equal values, and arrays of equal dtype and shape."""
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_equal(got[key], expected[key], within if key == "observation" else 0)
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair, within)
    elif isinstance(expected, np.ndarray) and expected.ndim:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if within:
            assert np.abs(got.astype(float) - expected).max() <= within
        else:
            assert np.array_equal(got, expected, equal_nan=True), (got, expected)
    else:
        assert got == expected


def assert_in_spaces(env, record):
    spaces = spaces_of(env)
    for row in record:
        assert spaces[row["agent"]][0].contains(row["observation"]), row
