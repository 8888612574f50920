"""When the driver steps in, what it lets through, and the state that it leaves the env in."""

import copy
import functools
import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from mpe2 import simple_spread_v4
from mpe2._mpe_utils.core import World
from pettingzoo.butterfly import knights_archers_zombies_v11 as kaz
from pettingzoo.butterfly.knights_archers_zombies.src.mixins import VectorObservable
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    BaseParallelWrapper,
    BaseWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
)

import supersuit_next as sn
from supersuit_next._fast.direct.driver import direct_driver
from supersuit_next._fast.direct.route import find_route
from supersuit_next._preprocess.wrappers import ParallelWrapper
from tests.fast.direct.helpers import Toy, assert_same, is_direct, play_both, wrap

spread = simple_spread_v4.parallel_env


def edited(edit, make=spread):
    env = make()
    edit(env)
    return env


def replace_method(owner, name):
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args: original(*args)))


def test_false_gives_the_env_itself():
    env = spread()
    assert direct_driver(env, False) is env
    assert direct_driver(direct_driver(env, None), False) is env
    assert not is_direct(env)


def test_the_option_is_checked():
    with pytest.raises(sn.VecEnvError, match="direct"):
        sn.make_vec(spread, direct="auto")


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrap(Toy()),
        lambda: wrap(type("raw_env", (simple_spread_v4.raw_env,), {})()),
        lambda: edited(lambda env: replace_method(env.unwrapped, "observe")),
        lambda: edited(lambda env: replace_method(env.unwrapped.scenario, "observation")),
        lambda: edited(
            lambda env: replace_method(env.unwrapped, "get_vector_state"),
            lambda: kaz.parallel_env(max_cycles=5),
        ),
    ],
)
def test_an_unverified_env_is_driven_only_by_force(make):
    env = make()
    assert direct_driver(env, None) is env
    assert play_both(make, direct=True)["truncated"] == 2


@pytest.mark.parametrize(
    ("owner", "name", "make"),
    [
        (OrderEnforcingWrapper, "step", spread),
        (aec_to_parallel_wrapper, "step", spread),
        (World, "step", spread),
        (VectorObservable, "get_vector_state", kaz.parallel_env),
    ],
)
def test_a_patch_to_what_an_env_relies_on_leaves_only_force(owner, name, make, monkeypatch):
    env = make()
    driver = direct_driver(env, None)
    assert is_direct(driver)
    monkeypatch.setattr(owner, name, functools.partialmethod(getattr(owner, name)))
    assert find_route(env, force=False) == f"{owner.__name__}.{name} has been patched"
    driver.reset(seed=0)
    assert not is_direct(driver)
    assert is_direct(direct_driver(env, True))


def test_a_patched_class_or_a_custom_scenario_is_not_verified(monkeypatch):
    env = spread()
    scenario = env.unwrapped.scenario
    scenario.__class__ = type("Scenario", (type(scenario),), {})
    assert direct_driver(env, None) is env

    observe = simple_spread_v4.raw_env.observe
    patched = functools.wraps(observe)(lambda *args: observe(*args))
    monkeypatch.setattr(simple_spread_v4.raw_env, "observe", patched)
    assert not is_direct(direct_driver(spread(), None))


class Mine(AssertOutOfBoundsWrapper):
    pass


class MyConversion(aec_to_parallel_wrapper):
    pass


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: BaseParallelWrapper(spread()), "BaseParallelWrapper"),
        (lambda: MyConversion(simple_spread_v4.env()), "MyConversion"),
        (lambda: wrap(simple_spread_v4.env(), [BaseWrapper]), "BaseWrapper"),
        (lambda: wrap(simple_spread_v4.raw_env(), [Mine, OrderEnforcingWrapper]), "Mine"),
        (lambda: edited(lambda env: replace_method(env, "step")), "`step` has been replaced"),
        (lambda: edited(lambda env: replace_method(env.aec_env, "reset")), "`reset` has been"),
        (lambda: edited(lambda env: replace_method(env.aec_env, "observe")), "`observe` has been"),
    ],
)
def test_an_unknown_structure_is_never_driven(make, why):
    env = make()
    assert direct_driver(env, None) is env
    with pytest.raises(ValueError, match=why):
        sn.make_vec(make, direct=True)


def test_it_steps_aside_at_the_reset_after_an_env_is_customised():
    env = spread()
    driver = direct_driver(env, None)
    calls, observe = [], env.unwrapped.observe
    env.unwrapped.observe = lambda agent: calls.append(agent) or observe(agent)
    driver.reset(seed=0)
    calls.clear()
    driver.step(dict.fromkeys(env.agents, 0))
    assert not is_direct(driver)
    assert len(calls) == 6


def test_each_agent_is_observed_once_a_step():
    env = wrap(Toy())
    driver = direct_driver(env, True)
    driver.reset(seed=0, options={"level": 2})
    calls = []
    env.unwrapped.observe = calls.append
    driver.step({"a": 0, "b": 0})
    assert calls == ["a", "b"]
    assert env.unwrapped.options == {"level": 2}


def test_an_agent_that_is_done_at_reset_is_not_observed():
    class DoneAtReset(Toy):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.terminations["b"] = True

    result = direct_driver(wrap(DoneAtReset()), True).reset(seed=0)
    assert_same(wrap(DoneAtReset()).reset(seed=0), result)
    assert list(result[0]) == ["a"]


def outcome(call, *args):
    try:
        return call(*args)
    except Exception as error:
        return type(error), str(error)


f32 = functools.partial(np.array, dtype=np.float32)
ACTIONS = [
    *(0, 2, 3, -1, 2**70, True, 1.0, 1.5, None, "1", [0.5, 0.5], [7.0, 0.5], [1, 1]),
    *(np.int64(1), np.int64(3), np.int64(-1), np.int8(1), np.uint64(1), np.float32(1)),
    *(np.array(1), np.array([1]), np.array([1, 1]), np.array([1, 5]), np.array([0.1, 7.0])),
    *(f32([0, 1]), f32([-0.0, 2]), f32([-3, 0.5]), f32([np.inf, -np.inf]), f32([np.nan, 0])),
    *(f32([0.5]), f32([[0.5, 0.5]]), f32([0.5, 0.5, 0.5]), np.full(100, 3, np.float32)),
]


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize(
    ("space", "wrappers"),
    [
        (Discrete(3), [AssertOutOfBoundsWrapper]),
        (Discrete(3, start=-1), [AssertOutOfBoundsWrapper]),
        (Discrete(3, dtype=np.int8), [AssertOutOfBoundsWrapper]),
        (MultiDiscrete([2, 2]), [AssertOutOfBoundsWrapper]),
        (Box(0, 1, (2,)), [AssertOutOfBoundsWrapper]),
        (Box(0, 1, (2,)), [ClipOutOfBoundsWrapper, OrderEnforcingWrapper]),
        (Box(f32([-np.inf, 0]), f32([0, np.inf])), [ClipOutOfBoundsWrapper]),
        (Box(0, 1, (2,), np.int64), [ClipOutOfBoundsWrapper]),
        (Box(0, 1, (1, 2)), [ClipOutOfBoundsWrapper]),
        (Box(0, 1, (100,)), [ClipOutOfBoundsWrapper]),
        (Box(0, 1, (2,)), [ClipOutOfBoundsWrapper, AssertOutOfBoundsWrapper]),
        (Box(0, 1, (2,)), [AssertOutOfBoundsWrapper, ClipOutOfBoundsWrapper]),
        (Box(0, 1, (2,)), []),
    ],
)
def test_any_action_is_passed_clipped_or_refused_as_on_the_plain_path(space, wrappers):
    refused = 0
    for action in ACTIONS:
        runs = []
        for direct in (False, True):
            driver = direct_driver(wrap(Toy(space), wrappers), direct)
            driver.reset(seed=0)
            result = outcome(driver.step, {"a": action, "b": action})
            runs.append((result, driver.unwrapped.received))
        assert_same(*runs)
        refused += not runs[0][1]
    assert refused < len(ACTIONS)
    assert bool(refused) == bool(wrappers)


def test_misuse_is_answered_as_on_the_plain_path():
    runs = []
    for direct in (False, None):
        driver = direct_driver(spread(max_cycles=1), direct)
        actions = dict.fromkeys(driver.possible_agents, 0)
        before_reset = outcome(driver.step, actions)
        driver.reset(seed=0)
        one_missing = outcome(driver.step, {"agent_0": 0})
        driver.reset(seed=0)
        driver.step(actions)
        runs.append([before_reset, one_missing, outcome(driver.step, actions)])
    assert_same(*runs)
    assert [runs[1][0][0], runs[1][1][0]] == [AttributeError, KeyError]


@pytest.mark.parametrize("direct", [False, True])
def test_a_turn_out_of_order_is_refused(direct):
    driver = direct_driver(wrap(Toy()), direct)
    driver.reset(seed=0)
    driver.unwrapped.agent_selection = "b"
    with pytest.raises(AssertionError, match="in a cycle"):
        driver.step({"a": 0, "b": 0})


def test_the_original_can_take_over_at_any_step():
    plain, env = spread(), spread()
    driver = direct_driver(env, None)
    assert_same(plain.reset(seed=3), driver.reset(seed=3))
    for step in range(25):
        actions = dict.fromkeys(plain.agents, step % 5)
        next(iter(env.aec_env.agent_iter()))  # Raises unless the last step was recorded.
        assert_same(plain.step(actions), (driver if step % 3 else env).step(actions))
        assert_same(plain.state(), env.state())
        assert_same(plain.unwrapped._cumulative_rewards, env.unwrapped._cumulative_rewards)
        assert plain.agents == env.agents
    assert env.agents == []
    assert_same(plain.reset(seed=4), pickle.loads(pickle.dumps(env)).reset(seed=4))


class Shifted(ParallelWrapper):
    def step(self, actions):
        return self.env.step({agent: action + 1 for agent, action in actions.items()})


def chain():
    return Shifted(Shifted(spread(render_mode="rgb_array")))


def test_it_goes_in_under_our_wrappers():
    play_both(chain, act=lambda space, rng: rng.integers(3))
    env = chain()
    inner = env.env.env
    assert direct_driver(direct_driver(env, True), None) is env
    driver = env.env.env
    assert vars(driver)["env"] is inner
    assert (str(driver), driver.metadata) == (str(inner), inner.metadata)
    driver.note = "set"
    assert inner.note == "set"
    env.reset(seed=0)
    with pytest.raises(AssertionError, match="not in action space"):
        env.step(dict.fromkeys(env.agents, np.int64(3)))

    assert direct_driver(env, False) is env
    assert env.env.env is inner
    assert not is_direct(env)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("direct", [False, None])
def test_a_clone_of_a_swapped_chain_is_independent_and_chooses_afresh(clone, direct):
    env = direct_driver(chain(), None)
    twin = direct_driver(clone(env), direct)
    assert is_direct(env)
    assert is_direct(twin) == (direct is None)
    assert (type(twin.env.env) is aec_to_parallel_wrapper) == (direct is False)
    assert_same(env.reset(seed=0), twin.reset(seed=0))
    actions = dict.fromkeys(env.agents, 1)
    assert_same(env.step(actions), twin.step(actions))
    assert env.unwrapped.steps == twin.unwrapped.steps == 1


def test_a_foreign_wrapper_in_the_chain_stops_it():
    env = Shifted(BaseParallelWrapper(Shifted(spread())))
    assert not is_direct(direct_driver(env, None))
    assert type(env.env.env.env) is aec_to_parallel_wrapper
    with pytest.raises(ValueError, match="BaseParallelWrapper"):
        sn.make_vec(lambda: env, direct=True)
