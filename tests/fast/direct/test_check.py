"""`check_direct_drive` on envs that agree, and on envs that really differ."""

import random
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box
from mpe2 import simple_spread_v4
from pettingzoo.utils.wrappers import BaseParallelWrapper

from supersuit_next import VecEnvError, check_direct_drive
from tests.fast.direct.helpers import Toy, wrap


def check(cls, **options):
    return check_direct_drive(lambda: wrap(cls()), **options)


def where(report):
    assert not report
    found = report.difference
    return found.episode, found.step, found.agent, found.field


class Counting(Toy):
    looks = 0

    def observe(self, agent):
        self.looks += 1
        return super().observe(agent)


def test_a_first_party_env_agrees():
    report = check_direct_drive(simple_spread_v4.parallel_env, episodes=2)
    assert report
    assert (report.difference, report.steps, report.finished_episodes) == (None, 50, 2)
    assert "matched the plain path over 50 steps" in str(report)


def test_a_cut_episode_is_not_counted_as_finished():
    report = check(Toy, episodes=2, max_steps=3)
    assert (bool(report), report.steps, report.finished_episodes) == (True, 6, 0)


@pytest.mark.parametrize(
    "draw", [lambda env: env.rng.random(), lambda _: np.random.rand(), lambda _: random.random()]
)
def test_a_noisy_observation_differs(draw):
    class Noisy(Toy):
        def observe(self, agent):
            return np.array([self.cycle, draw(self)])

    report = check(Noisy)
    assert where(report) == (0, 1, "a", "observation")
    assert report.repeatable
    plain, direct = report.difference.plain, report.difference.direct
    assert plain[1] != direct[1]
    for part in ("episode 0, step 1, observation of 'a'", "index [1]", repr(plain[1]), "Do not"):
        assert part in str(report)


def test_a_late_difference_in_one_reward_is_located():
    class Late(Counting):
        episode = -1

        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.episode += 1

        def step(self, action):
            super().step(action)
            if (self.episode, self.cycle) == (1, 2) and "b" in self.agents:
                self.rewards["b"] = float(self.looks)

    report = check(Late)
    assert where(report) == (1, 2, "b", "reward")
    assert (report.steps, report.finished_episodes) == (5, 1)
    assert check(Late, episodes=1)


@dataclass
class Holder:
    array: np.ndarray


@pytest.mark.parametrize(
    "pack",
    [
        lambda n: {"deep": [n]},
        lambda n: {f"key{n}": 0},
        lambda n: SimpleNamespace(n=n),
        lambda n: Holder(np.array([n, np.nan])),
        lambda n: np.array([{"n": n}, None]),
        lambda n: np.zeros(2, np.float32 if n > 2 else np.int32),
        lambda n: 0.0 if n > 2 else -0.0,
        lambda n: float("nan") if n > 2 else 0.0,
    ],
)
def test_infos_are_compared_in_depth(pack):
    class Telling(Counting):
        def step(self, action):
            super().step(action)
            self.infos["a"] = {"value": pack(self.looks)}

    class Steady(Telling):
        looks = property(lambda self: 3, lambda self, value: None)

    report = check(Telling)
    assert where(report) == (0, 1, "a", "info")
    assert "info of 'a'" in str(report)
    assert check(Steady)


def test_an_array_that_both_instances_share_hides_no_difference():
    scratch = np.zeros(2)

    class Thrifty(Counting):
        def observe(self, agent):
            super().observe(agent)
            scratch[:] = self.looks
            return scratch

    assert where(check(Thrifty)) == (0, 1, "a", "observation")


def test_an_info_that_cannot_be_copied_is_still_compared():
    lock = threading.Lock()

    class Locked(Toy):
        def step(self, action):
            super().step(action)
            self.infos["a"] = {"lock": lock}

    assert check(Locked)


def test_a_policy_may_reuse_its_array():
    made, scratch = [], np.zeros(1, np.float32)

    def make():
        made.append(Toy(Box(0, 1, (1,))))
        return wrap(made[-1])

    def policy(agent, observation):
        scratch[:] = agent == "b"
        return scratch

    assert check_direct_drive(make, policy=policy)
    assert [action.item() for action in made[0].received[:2]] == [0, 1]


def test_state_is_compared():
    class Stateful(Counting):
        def state(self):
            return np.array([self.looks])

    assert where(check(Stateful)) == (0, 4, None, "state")


def test_an_error_on_one_side_is_a_difference():
    class MustLook(Counting):
        def step(self, action):
            if action is not None and not self.looks:
                raise RuntimeError("look first")
            self.looks = 0
            super().step(action)

    report = check(MustLook)
    assert where(report) == (0, 1, None, "error")
    assert "look first" in str(report)


def test_an_error_on_both_sides_is_raised_and_the_envs_are_closed():
    made = []

    def make():
        made.append(Toy())
        return wrap(made[-1])

    with pytest.raises(AssertionError, match="not in action space"):
        check_direct_drive(make, policy=lambda agent, observation: 7)
    assert [env.closed for env in made] == [True, True]


def test_an_env_that_ignores_its_seed_is_told_apart():
    class Unseeded(Toy):
        def observe(self, agent):
            return np.random.default_rng().random(2)

    report = check(Unseeded)
    assert where(report) == (0, 0, "a", "observation")
    assert not report.repeatable
    assert "Two plain runs differ too" in str(report)


def test_global_generators_are_alike_for_both_and_the_callers_untouched():
    class Global(Toy):
        def step(self, action):
            super().step(action)
            self.rewards["a"] = np.random.rand() + random.random()

    before = random.getstate(), str(np.random.get_state())
    assert check(Global)
    assert (random.getstate(), str(np.random.get_state())) == before


def test_random_actions_vary_and_keep_to_the_mask():
    taken = []

    class Masked(Toy):
        def observe(self, agent):
            return {"action_mask": np.array([True, False, True])}

        def step(self, action):
            taken.append(action)
            super().step(action)

    assert check(Masked)
    assert set(taken) == {0, 2, None}


@pytest.mark.parametrize(
    ("env_fn", "options", "error", "message"),
    [
        (wrap(Toy()), {}, TypeError, "function that builds"),
        (Toy, {}, TypeError, "aec_to_parallel"),
        (lambda env=Toy(): wrap(env), {}, ValueError, "same one"),  # noqa: B008
        (lambda: BaseParallelWrapper(wrap(Toy())), {}, ValueError, "cannot be driven"),
        (lambda: wrap(Toy()), {"episodes": 0}, ValueError, "episodes"),
        (lambda: wrap(Toy()), {"max_steps": 1.5}, TypeError, "max_steps"),
        (lambda: wrap(Toy()), {"seed": None}, TypeError, "seed"),
        (lambda: wrap(Toy()), {"policy": "random"}, TypeError, "policy"),
    ],
)
def test_bad_arguments(env_fn, options, error, message):
    with pytest.raises(error, match=message) as caught:
        check_direct_drive(env_fn, **options)
    assert isinstance(caught.value, VecEnvError)
