"""A rebuilt or loaded env has had every edit that the old one had, once."""

import os
import signal
from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from supersuit_next._engine import edit_log
from supersuit_next._resume import journal
from tests.reference import MODES, assert_bytes
from tests.resume.runs import advance, assert_resumes
from tests.shard.batched_toys import Stacked
from tests.toys import Toy

OUTSIDE = {}  # stands for native code, whose state nobody can see


class School(Toy):
    """Its rewards show all its settings. Action 3 breaks it, if it is `brittle`."""

    level, rate, brittle = 0, 1.0, False

    def __init__(self):
        super().__init__(2, 4)
        OUTSIDE[id(self)] = 0

    def reset(self, seed=None, options=None):
        if not hasattr(self, "walls"):
            self.walls, self.wind = [], 0.0
        return super().reset(seed, options)

    def step(self, actions):
        assert not (self.brittle and 3 in actions.values())
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, self.settings()), *rest

    def settings(self, plus=0):
        return self.level * self.rate + 10 * len(self.walls) + self.wind + OUTSIDE[id(self)] + plus

    def promote(self, by=1):
        self.level += by
        return self.level

    def set_rate(self, rate):
        self.rate = rate

    def add_wall(self):
        self.walls.append(self.t)

    def poke_outside(self):
        OUTSIDE[id(self)] += 100

    def pid(self):
        return os.getpid()


EDITS = [
    lambda envs: envs.call("promote", 2),
    lambda envs: envs.call("promote", 2),
    lambda envs: envs.call("set_rate", rate=0.5),
    lambda envs: envs.call("add_wall"),  # which needs a reset first
    lambda envs: envs.set_attr("level", 7),
    lambda envs: envs.call("poke_outside"),
    lambda envs: envs.call("promote", copies=0),
    lambda envs: envs.set_attr("wind", 0.25),  # which only a reset creates
    lambda envs: envs.call("poke_outside"),
]


def edit(envs, step):
    if step < len(EDITS):
        EDITS[step](envs)


@pytest.mark.parametrize("mode", MODES)
def test_a_load_repeats_them(mode):
    make = partial(sn.make_vec, School, 2, resumable=True, autoreset_mode=mode)
    assert_resumes(make, range(14), 18, meddle=edit)


@pytest.mark.parametrize("resumable", [False, True])
def test_a_restart_repeats_them(backend, resumable):
    with sn.make_vec(School, 2, on_failure="restart", resumable=resumable, **backend) as envs:
        envs.set_attr("brittle", True)
        envs.reset(seed=0)
        for step in range(len(EDITS)):
            edit(envs, step)
            envs.step([0] * 4)
        envs.reset()
        assert envs.step([3] * 4)[4]["restarted"].all()
        assert envs.call("settings") == (214.25, 213.75)


def test_so_does_the_reset_after_a_lost_worker():
    with sn.make_vec(School, num_workers=1) as envs:
        envs.reset(seed=0)
        envs.call("promote", 5)
        os.kill(envs.call("pid")[0], signal.SIGKILL)
        with pytest.raises(sn.WorkerError):
            envs.step([0, 0])
        envs.reset()
        assert envs.step([0, 0])[1].tolist() == [5, 5]


def test_a_load_undoes_later_edits(backend):
    with sn.make_vec(School, 2, resumable=True, **backend) as envs:
        envs.reset(seed=0)
        envs.call("promote")
        state = envs.state_dict()
        expected = envs.step([0] * 4)
        envs.call("promote"), envs.call("poke_outside"), envs.set_attr("rate", 3.0)
        envs.load_state_dict(state)
        assert_bytes(envs.step([0] * 4), expected)


def test_a_load_outlives_a_lost_worker():
    with sn.make_vec(School, num_workers=1, resumable=True, on_failure="restart") as envs:
        envs.reset(seed=0)
        state, expected = envs.state_dict(), envs.step([0, 0])
        os.kill(envs.call("pid")[0], signal.SIGKILL)
        envs.load_state_dict(state)
        assert_bytes(envs.step([0, 0]), expected)


def test_getters_and_setters_at_every_step_leave_a_short_record():
    sizes = []
    with sn.make_vec(School, 2, resumable=True, autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        for step in range(400):
            envs.call("settings", step), envs.call("set_rate", step / 7), envs.call("poke_outside")
            envs.set_attr("level", step)
            envs.step([0] * 4)
            if step in (39, 399):
                sizes.append(len(envs.state_dict()["data"]))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_record_that_grows_too_long_is_dropped_and_refused(monkeypatch):
    monkeypatch.setattr(edit_log, "_MOST_BYTES", 10_000)
    with sn.make_vec(School, resumable=True) as envs:
        envs.reset(seed=0)
        for step in range(1, 40):
            envs.call("promote", step)
        with pytest.raises(RuntimeError, match=r"calls of promote\(\).*with set_attr"):
            envs.state_dict()


class Climbs(Stacked):
    def promote(self):
        self.level += 1

    def step(self, copies, actions):
        result = super().step(copies, actions)
        return sn.BatchedResult(**{**vars_of(result), "rewards": result.rewards + self.level})


def vars_of(result):
    return {name: getattr(result, name) for name in sn.BatchedResult.__annotations__}


@pytest.mark.parametrize("mode", MODES)
def test_a_batched_env_gets_each_once_though_its_games_began_apart(mode):
    climbs = partial(Climbs, make=partial(Toy, 2, (3, 9)))
    make = partial(sn.make_vec, climbs, 4, resumable=True, autoreset_mode=mode)
    assert_resumes(make, range(5, 20, 2), 24, meddle=lambda envs, t: t % 3 or envs.call("promote"))


class Board(Toy):
    """Its `get_state` leaves out its generator, its step and its trail."""

    def reset(self, seed=None, options=None):
        self.trail = []
        return super().reset(seed, options)

    def step(self, actions):
        self.trail.append(self.np_random.random())
        self.score += sum(self.trail)
        return super().step(actions)

    def get_state(self):
        return self.score

    def set_state(self, state):
        self.score = state


@pytest.mark.parametrize("mode", MODES)
def test_a_get_state_that_holds_only_a_part_of_the_game(mode):
    make = partial(sn.make_vec, Board, 2, resumable=True, autoreset_mode=mode)
    assert_resumes(make, range(12), 16)


class Endless(Board):
    def __init__(self):
        super().__init__(length=10**9)

    def get_state(self):
        return self.score, self.trail[-1:], self.agents

    def set_state(self, state):
        self.score, self.trail, self.agents = state

    def step(self, actions):
        self.trail = self.trail[-1:]
        return super().step(actions)


def test_a_very_long_game_is_not_replayed_and_still_gets_its_generator(monkeypatch):
    monkeypatch.setattr(journal, "_LONGEST_KEPT", 5)
    make = partial(sn.make_vec, Endless, resumable=True)
    with make() as envs, make() as loaded:
        envs.reset(seed=0)
        for step in range(9):
            advance(envs, step)
        loaded.load_state_dict(envs.state_dict())
        assert len(loaded.get_attr("trail")[0]) == 1 < len(envs.get_attr("trail")[0])
        assert_bytes(advance(loaded, 9), advance(envs, 9))


class Veteran(Toy):
    """From its fourth game on, it pays more. It also draws from a generator that no reset seeds."""

    def __init__(self):
        super().__init__(1, 2)
        self.games, self.dice, self.pid = 0, np.random.default_rng(0), os.getpid()

    def reset(self, seed=None, options=None):
        self.games += 1
        self.luck = self.dice.random()
        return super().reset(seed, options)

    def step(self, actions):
        self.score += self.luck * (self.games > 3)
        return super().step(actions)


def test_numbers_and_generators_that_outlast_a_game_are_resumed():
    make = partial(sn.make_vec, Veteran, resumable=True)
    assert_resumes(make, [4, 7], 16)
    with make() as envs, make(num_workers=1) as other:
        envs.reset(seed=0)
        other.load_state_dict(envs.state_dict())
        assert other.get_attr("pid") != envs.get_attr("pid")


class Dealt(Toy):
    """Its constructor deals a card, as an unseeded `reset` there would. Each game deals a 0."""

    def __init__(self, card):
        super().__init__(1, 9)
        self.card = card

    def reset(self, seed=None, options=None):
        self.card = 0
        return super().reset(seed, options)

    def step(self, actions):
        self.score += self.card
        return super().step(actions)


def test_a_number_that_equals_the_constructors_by_chance_is_resumed():
    saved, loaded = (partial(sn.make_vec, partial(Dealt, card), resumable=True) for card in (0, 1))
    assert_resumes(saved, [2], 5, make_again=loaded)


class Shop(School):
    """It notes its level when it first opens. Each game has one coin to take."""

    first_level = ()

    def reset(self, seed=None, options=None):
        self.coins = ["gold"]
        return super().reset(seed, options)

    def open(self):
        self.first_level = self.first_level or [self.level]

    def take(self):
        self.coins.pop()


def test_a_call_that_changed_the_env_only_once_keeps_the_settings_that_it_used():
    with sn.make_vec(Shop, resumable=True) as envs:
        envs.reset(seed=0)
        for level in (1, 2):
            envs.set_attr("level", level)
            envs.call("open"), envs.call("open")
        envs.reset()
        envs.load_state_dict(envs.state_dict())
        assert envs.get_attr("first_level") == ([1],)


def test_a_call_that_fits_only_its_own_game_is_refused_and_set_attr_is_not():
    def resume(take):
        with sn.make_vec(Shop, resumable=True) as envs:
            for seed in range(3):
                envs.reset(seed=seed)
                take(envs)
            envs.load_state_dict(envs.state_dict())
            return envs.get_attr("coins")

    with pytest.raises(sn.EnvError, match=r"(?s)given the edits.*set_attr.*in take\(\)"):
        resume(lambda envs: envs.call("take"))
    assert resume(lambda envs: envs.set_attr("coins", [])) == ([],)
