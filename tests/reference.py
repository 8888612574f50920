"""The oracle: a plain loop over fresh envs, which shares no stepping code with the library."""

import copy
import hashlib
from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

import supersuit_next as sn
from tests.toys import Toy

MODES = ["NextStep", "SameStep", "Disabled"]


def later_seed(root, copy, number):
    """The seed of a copy's game `number`, after a reset with the seed `root`."""
    digest = hashlib.blake2b(f"({root}, {copy}, {number})".encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") // 2


def game_seed(root, copy, number):
    """The same, for any game: the first, which is number 0, gets `root` itself."""
    return later_seed(root, copy, number) if number else root


def first_seeds(seed, copies):
    """The seed that `reset(seed=seed)` gives to each copy. The tests of seeding check these."""
    with sn.make_vec(Toy, copies) as envs:
        envs.reset(seed=seed)
        return list(envs.seeds)


@dataclass
class Row:
    """What one agent's row should hold after a call. An observation of None is padding."""

    observation: object = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    live: bool = False
    info: dict = field(default_factory=dict)


class Game:
    """One env, as the contract says that its rows behave. Both methods give a `Row` per agent."""

    def __init__(self, env, mode="NextStep", sticky=False, copy=None):
        """With the index of its `copy`, every game after a seeded one gets a seed too."""
        self.copy, self.root, self.number, self.seed = copy, None, 0, None
        self.env, self.mode, self.sticky = env, mode, sticky
        self.live, self.gone = set(), set()
        self.games = self.early_deaths = self.births = 0

    def reset(self, seed=None, options=None):
        self.root, self.number = (self.root, self.number + 1) if seed is None else (seed, 0)
        if seed is None and self.copy is not None and self.root is not None:
            seed = later_seed(self.root, self.copy, self.number)
        self.seed = seed
        observations, infos = copy.deepcopy(self.env.reset(seed=seed, options=options))
        self.live, self.gone = set(self.env.agents), set()
        self.rows = {agent: Row() for agent in self.env.possible_agents}
        for agent in self.live:
            self.rows[agent] = Row(observations[agent], live=True, info=self._info(infos, agent))
        return self.rows

    def step(self, actions):
        """`actions` has an entry for every possible agent."""
        if not self.live and self.mode == "NextStep":
            return self.reset()
        rows = {agent: Row() for agent in self.env.possible_agents}
        finished = self._play(actions, rows) if self.live else set()
        self.gone -= self.live
        for agent in self.gone if self.sticky else ():
            rows[agent].terminated = True
        self.gone |= finished
        if self.mode == "SameStep":
            for agent in finished:
                row = rows[agent]
                row.info = {"final_obs": row.observation, "final_info": row.info}
                row.observation = None
            for agent, first in self.reset().items() if not self.live else ():
                rows[agent].observation, rows[agent].live = first.observation, first.live
                rows[agent].info |= first.info
        self.rows = rows
        return rows

    def _play(self, actions, rows):
        result = self.env.step({agent: actions[agent] for agent in self.env.agents})
        observations, rewards, terminated, truncated, infos = copy.deepcopy(result)
        live = {a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))}
        finished = self.live - live
        for agent in live | finished:
            row = rows[agent]
            row.observation, row.reward = observations.get(agent), rewards.get(agent, 0)
            row.live, row.info = agent in live, self._info(infos, agent)
            if agent in finished:
                row.truncated = bool(truncated.get(agent))
                row.terminated = bool(terminated.get(agent)) or not row.truncated
        self.games += not live
        self.early_deaths += len(finished) if live else 0
        self.births += len(live - self.live)
        self.live = live
        return finished

    def _info(self, infos, agent):
        common = {k: v for k, v in infos.items() if k not in self.env.possible_agents}
        return {**infos.get(agent, {}), **common}


def assert_same(found, expected, where=""):
    """Equal in value, however deeply nested."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), (where, found, expected)
        for key in expected:
            assert_same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, tuple | list) or getattr(expected, "dtype", None) == object:  # noqa: E721
        assert len(found) == len(expected), (where, found, expected)
        for index, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_same(one, other, f"{where}[{index}]")
    else:
        assert np.shape(found) == np.shape(expected), (where, found, expected)
        if not np.array_equal(found, expected):  # the quick look fails on NaN
            np.testing.assert_array_equal(found, expected, where)


def assert_bytes(found, expected):
    """Equal in order, dtype and every byte, however deeply nested."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, tuple | list) or getattr(expected, "dtype", None) == object:  # noqa: E721
        for pair in zip(found, expected, strict=True):
            assert_bytes(*pair)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
    else:
        assert found == expected


def assert_padding(value, space):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            assert_padding(value[key], space[key])
    elif isinstance(space, spaces.Box):
        assert_same(value, np.clip(np.zeros_like(space.low), space.low, space.high))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        assert_same(value, np.clip(0, space.start, space.start + count - 1))
    elif isinstance(space, spaces.MultiBinary):
        assert not np.any(value)
    else:
        assert value in space


def split(space, batch, count):
    """The rows of a batch of `count` values of `space`."""
    if isinstance(space, spaces.Dict):
        parts = {key: split(space[key], batch[key], count) for key in space}
        return [{key: part[row] for key, part in parts.items()} for row in range(count)]
    if isinstance(space, spaces.Tuple):
        parts = [split(each, part, count) for each, part in zip(space, batch, strict=True)]
        return [tuple(part[row] for part in parts) for row in range(count)]
    assert len(batch) == count
    return list(batch)


def info_of(infos, row):
    """One row's info, read as Gymnasium documents it: a value counts where its `_key` is True."""
    info = {}
    for key, column in infos.items():
        if f"_{key}" not in infos:
            assert key.startswith("_") and key[1:] in infos, f"{key!r} has no mask"
        elif infos[f"_{key}"][row]:
            info[key] = info_of(column, row) if isinstance(column, dict) else column[row]
    return info


def assert_rows(result, rows, space, ignore=()):
    """Hold what `reset` or `step` returned to a list of `Row`. `ignore` lists extra info keys."""
    observations, *outcome, infos = result
    assert isinstance(infos, sn.InfoBatch)
    own_infos = [info_of(infos, row) for row in range(len(rows))]
    found = zip(split(space, observations, len(rows)), own_infos, strict=True)
    for index, (row, (observation, info)) in enumerate(zip(rows, found, strict=True)):
        if row.observation is None:
            assert_padding(observation, space)
        else:
            assert_same(observation, _stored(row.observation, space), f"observation {index}")
        expected = {**row.info, "agent_mask": row.live}
        if "final_obs" in expected:
            expected["final_obs"] = _stored(expected["final_obs"], space)
        for each in (info, info.get("final_info", {})):  # the tests of seeding look at these
            each.pop("episode_seed", None)
        assert_same({k: v for k, v in info.items() if k not in ignore}, expected, f"info {index}")
    if outcome:
        assert [array.dtype for array in outcome] == [np.float32, np.bool_, np.bool_]
        assert_same(outcome[0], np.array([row.reward for row in rows], np.float32), "rewards")
        assert outcome[1].tolist() == [row.terminated for row in rows]
        assert outcome[2].tolist() == [row.truncated for row in rows]


def _stored(observation, space):
    return np.asarray(observation, space.dtype) if isinstance(space, spaces.Box) else observation


def compare(envs, factory, steps, *, seed=0, sticky=False, policy=None):
    """Hold `envs` to a plain loop over `factory()`, row by row. Return the loop's `Game`s.

    Results are compared one call late, so that a call which changes an earlier result is caught.
    """
    mode, agents = envs.autoreset_mode.value, envs.possible_agents
    space = envs.single_observation_space
    envs.action_space.seed(seed)
    result = envs.reset(seed=seed)
    copies = range(envs.num_copies) if "episode_seed" in result[1] else [None] * envs.num_copies
    games = [Game(factory(), mode, sticky, copy) for copy in copies]
    rows = [r for g, s in zip(games, envs.seeds, strict=True) for r in g.reset(s).values()]
    for _ in range(steps):
        earlier = result, rows, space
        over = np.array([not game.live for game in games])
        if mode == "Disabled" and over.sum() > len(games) // 2:
            result = envs.reset(options={"reset_mask": over[envs.row_copies]})
            rows = [
                row if ended else Row(row.observation, live=row.live)
                for game, ended in zip(games, over, strict=True)
                for row in (game.reset() if ended else game.rows).values()
            ]
        else:
            actions = policy(result[0]) if policy else envs.action_space.sample()
            each = iter(copy.deepcopy(list(iterate(envs.action_space, actions))))
            result = envs.step(actions)
            rows = [r for g in games for r in g.step({a: next(each) for a in agents}).values()]
        assert_rows(*earlier)
    assert_rows(result, rows, space)
    for game in games:
        game.env.close()
    return games
