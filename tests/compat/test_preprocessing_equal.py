"""The preprocessing wrappers give what the installed SuperSuit's give."""

import inspect
from functools import partial
from pathlib import Path

import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
import supersuit
from gymnasium.spaces import Box
from hypothesis import given, settings, strategies as st
from mpe2 import simple_speaker_listener_v4 as speaker_listener
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import knights_archers_zombies_v11 as kaz, pistonball_v6
from pettingzoo.classic import tictactoe_v3

from supersuit_next import compat
from tests.compat.preprocessing_cases import ALL, SAME_AS_SUPERSUIT, on_every_kind
from tests.preprocess.toys import assert_equal, column, play, spaces_of, toy

pytestmark = pytest.mark.filterwarnings("ignore:.*NaN action", "ignore:.*None action")

WRAPPERS = sorted(
    name
    for name in dir(supersuit)
    if name[-1].isdigit() and "vec" not in name and callable(getattr(supersuit, name))
)


def compare(make, *, within=0, infos=True, **options):
    """Hold `make(compat)` equal to `make(supersuit)`, and return what was played."""
    ours, theirs = make(compat), make(supersuit)
    assert spaces_of(ours) == spaces_of(theirs)
    record, expected = play(ours, **options), play(theirs, **options)
    if not infos:
        for row in record + expected:
            del row["info"]
    assert_equal(record, expected, within)
    assert any(map(any, column(record, "flags")))
    ours.close()
    theirs.close()
    return record


def test_every_wrapper_is_offered_and_tried():
    assert len(WRAPPERS) == 25
    assert set(WRAPPERS) <= set(compat.__all__)
    assert set(WRAPPERS) == {case.name for case in ALL}


@pytest.mark.parametrize("name", WRAPPERS)
def test_parameters(name):
    theirs = getattr(supersuit, name)
    if not inspect.isfunction(theirs):  # It picks a class by the kind of env.
        theirs = theirs.parallel_wrapper or theirs.aec_wrapper
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in inspect.signature(f).parameters.values()]
        for f in (getattr(compat, name), theirs)
    )
    assert ours == theirs


@on_every_kind(SAME_AS_SUPERSUIT)
def test_toy(case, kind):
    for by_keyword, ending in ((False, "truncated"), (True, "terminated")):
        make = partial(case.make, kind=kind, by_keyword=by_keyword, ending=ending)
        # SuperSuit's AEC frame skip is right only in its first episode, and not in its infos.
        sound = (case.name, kind) != ("frame_skip_v0", "aec")
        seeds = [1, 2] if sound else [1]
        record = compare(make, within=case.within, infos=sound, seeds=seeds, spoil=case.spoil)
        if kind != "gym":
            assert column(record, "flags", "red_1").count((True, False)) == len(seeds)


@pytest.mark.parametrize("kind", ["parallel", "gym"])
def test_frame_skip_range(kind):
    record = compare(lambda ss: ss.frame_skip_v0(toy(kind, length=30), (1, 4)), seeds=[1])
    assert 30 / 4 + 1 < len(column(record, "flags", record[0]["agent"])) < 30


def test_frame_skip_with_births():
    lives = {"red_1": [(1, 5)], "blue_0": [(4, 6)]}
    action = np.ones(4, np.float32)
    record = compare(lambda ss: ss.frame_skip_v0(toy("parallel", lives=lives), 3, action))
    assert_equal(column(record, "action", "red_1")[0], action)
    assert not column(record, "flags", "blue_0")


@pytest.mark.parametrize("kind", ["parallel", "aec"])
def test_black_death_until_the_last_step(kind):
    def first_steps(ss):
        env = ss.black_death_v3(toy(kind))
        env.reset(seed=1)
        actions = dict.fromkeys(env.agents, np.zeros(4, np.float32))
        if kind == "parallel":
            return [env.step(actions) for _ in range(6)]
        return [(env.last(), env.step(actions[agent])) for agent in env.agent_iter(20)]

    assert_equal(first_steps(compat), first_steps(supersuit))


@settings(max_examples=60)
@given(
    old=st.tuples(st.integers(1, 250), st.integers(1, 250)),
    new=st.tuples(st.integers(1, 100), st.integers(1, 100)),
    channels=st.sampled_from([(), (1,), (3,), (4,)]),
    linear=st.booleans(),
)
def test_resize_of_noise(old, new, channels, linear):
    space = Box(0, 255, old + channels, np.uint8)
    ours, theirs = (
        ss.resize_v1(toy("gym", space), *new, linear).reset(seed=0)[0] for ss in (compat, supersuit)
    )
    assert_equal(ours, theirs, within=int(linear))


@pytest.mark.parametrize("shape", [(210, 160), (31, 90, 3), (5, 4, 4)])
def test_resize_is_as_close_with_opencv_4(monkeypatch, shape):
    monkeypatch.setattr(cv2, "__version__", "4.10.0")
    monkeypatch.delattr(cv2, "remap")  # which is too coarse there
    space = Box(0, 255, shape, np.uint8)
    ours, theirs = (
        ss.resize_v1(toy("gym", space), 84, 60).reset(seed=0)[0] for ss in (compat, supersuit)
    )
    assert_equal(ours, theirs, within=1)


@pytest.mark.parametrize("form", ["parallel_env", "env"])
def test_pistonball(form):
    def make(ss):
        env = getattr(pistonball_v6, form)(n_pistons=4, max_cycles=5)
        env = ss.color_reduction_v0(ss.clip_actions_v0(env), mode="B")
        return ss.frame_stack_v1(ss.resize_v1(env, x_size=84, y_size=84), 3)

    assert compare(make, within=1)[0]["observation"].shape == (84, 84, 3)


@pytest.mark.parametrize("form", ["parallel_env", "env"])
def test_pong(form):
    def make(ss):
        roms = str(Path(ale_py.__file__).parent)
        env = getattr(pong_v3, form)(max_cycles=150, auto_rom_install_path=roms)
        env = ss.sticky_actions_v0(ss.max_observation_v0(env, 2), 0.25)
        env = ss.clip_reward_v0(ss.frame_skip_v0(env, 4), lower_bound=-1, upper_bound=1)
        env = ss.resize_v1(ss.color_reduction_v0(env), 84, 84)
        return ss.agent_indicator_v0(ss.frame_stack_v1(env, 4), type_only=False)

    record = compare(make, within=1, seeds=[1])
    assert record[0]["observation"].shape == (84, 84, 6)
    assert any(column(record, "reward"))


@pytest.mark.parametrize("form", ["parallel_env", "env"])
@pytest.mark.parametrize("continuous", [False, True])
def test_speaker_listener(form, continuous):
    def make(ss):
        env = getattr(speaker_listener, form)(max_cycles=6, continuous_actions=continuous)
        return ss.agent_indicator_v0(ss.pad_action_space_v0(ss.pad_observations_v0(env)))

    assert {each.shape for each in column(compare(make), "observation")} == {(13,)}


@pytest.mark.parametrize("form", ["parallel_env", "env"])
def test_kaz(form):
    def make(ss):
        env = getattr(kaz, form)(spawn_delay=2, max_zombies=20, line_death=True)
        return ss.frame_stack_v2(ss.dtype_v0(ss.flatten_v0(ss.frame_skip_v0(env, 3)), "float32"), 2)

    record = compare(make, seeds=[1], spoil=lambda action, rng: action * (rng.random() < 0.5))
    assert len({len(column(record, "flags", agent)) for agent in column(record, "agent")}) > 1


def test_tictactoe():
    def make(ss):
        env = ss.observation_lambda_v0(
            tictactoe_v3.env(),
            lambda obs, space: {**obs, "observation": 1 - obs["observation"]},
            lambda space: space,
        )
        return ss.reward_lambda_v0(ss.nan_zeros_v0(env), lambda reward: reward * 5)

    assert 5 in column(compare(make), "reward")


def test_pendulum():
    def make(ss):
        env = ss.clip_actions_v0(gymnasium.make("Pendulum-v1", max_episode_steps=30))
        env = ss.sticky_actions_v0(ss.scale_actions_v0(env, 2), 0.3)
        env = ss.delay_observations_v0(ss.normalize_obs_v0(ss.frame_skip_v0(env, (1, 3))), 2)
        return ss.clip_reward_v0(ss.reshape_v0(ss.frame_stack_v1(env), (4, 3)), -5, 0)

    assert -5 in column(compare(make), "reward")
