"""Every row equals a plain loop over toy envs, whoever dies or joins."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

import supersuit_next as sn
from tests.reference import MODES, assert_same, compare
from tests.toys import Toy, step_info
from tests.variants import Counting, Lingering, SharingMemory, Vanishing, WithCommonInfo

PIXELS = spaces.Box(0, 255, (40, 40, 3), np.uint8)  # large enough to be lent rather than copied


@pytest.mark.parametrize("mode", MODES)
def test_deaths_and_births(backend, mode):
    space = spaces.Dict(image=PIXELS, vector=spaces.Box(1, 2, (3,)), name=spaces.Text(4))
    factory = partial(Toy, 4, (3, 8), "random", space, info=step_info)
    with sn.make_vec(factory, 5, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, factory, 60)
    assert all(game.games > 2 and game.early_deaths and game.births for game in games)


@settings(max_examples=60)
@given(
    lives=st.lists(st.tuples(st.integers(0, 4), st.integers(1, 6) | st.none()), max_size=4),
    length=st.integers(1, 6),
    mode=st.sampled_from(MODES),
    sticky=st.booleans(),
    space=st.sampled_from([None, PIXELS]),
)
def test_any_schedule_of_deaths_and_births(lives, length, mode, sticky, space):
    spans = [(0, 3), *lives]
    lives = {f"agent_{i}": (born, span and born + span) for i, (born, span) in enumerate(spans)}
    factory = partial(Toy, len(lives), length, lives, space, info=step_info, reuse=True)
    signal = "sticky" if sticky else "once"
    with sn.make_vec(factory, 2, autoreset_mode=mode, done_signal=signal) as envs:
        games = compare(envs, factory, 16, sticky=sticky)
    assert all(game.games >= 2 for game in games)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("space", [None, PIXELS], ids=["small", "large"])
@pytest.mark.parametrize("kind", [WithCommonInfo, SharingMemory])
def test_envs_with_odd_habits(kind, space, mode):
    factory = partial(kind, 3, (3, 6), "random", space, info=step_info)
    with sn.make_vec(factory, 3, autoreset_mode=mode) as envs:
        assert all(game.games > 2 and game.early_deaths for game in compare(envs, factory, 40))


def test_the_call_by_call_table():
    def run(mode):
        envs = sn.make_vec(partial(Counting, lives={"b": (0, 2)}), autoreset_mode=mode)
        envs.reset(seed=0)
        return [envs.step([0, 0]) for _ in range(4)]

    next_step, same_step, pad = run("NextStep"), run("SameStep"), [0, 0, 0]
    for results in (next_step, same_step):
        assert [r[2].tolist() for r in results] == [[0, 0], [0, 1], [0, 0], [0, 0]]
        assert [r[3].tolist() for r in results] == [[0, 0], [0, 0], [1, 0], [0, 0]]
    assert [r[4]["agent_mask"].tolist() for r in next_step] == [[1, 1], [1, 0], [0, 0], [1, 1]]
    assert [r[4]["agent_mask"].tolist() for r in same_step] == [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert [r[0].tolist() for r in next_step[1:]] == [
        [[1, 2, 1], [1, 2, 2]],
        [[1, 3, 1], pad],
        [[2, 0, 1], [2, 0, 2]],
    ]
    assert [r[0].tolist() for r in same_step[1:]] == [
        [[1, 2, 1], pad],
        [[2, 0, 1], [2, 0, 2]],
        [[2, 1, 1], [2, 1, 2]],
    ]
    assert_same(same_step[1][4]["final_obs"], [None, np.array([1, 2, 2])])
    assert_same(same_step[2][4]["final_obs"], [np.array([1, 3, 1]), None])
    ours = {"agent_mask", "_agent_mask", "episode_seed", "_episode_seed"}
    assert set(same_step[0][4]) == set(next_step[2][4]) == ours


def test_finished_agents_that_stay_listed_end_the_game_and_get_valid_actions():
    envs = sn.make_vec(partial(Lingering, "ab", 3, {"b": (0, 1)}))
    envs.reset(seed=0)
    results = [envs.step([1, action]) for action in (1, -7, 99, -7)]
    assert [r[4]["agent_mask"].tolist() for r in results] == [[1, 0], [1, 0], [0, 0], [1, 1]]
    assert [(r[2] | r[3]).tolist() for r in results] == [[0, 1], [0, 0], [1, 0], [0, 0]]
    assert envs.get_attr("steps") == (3,)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_agent_that_leaves_without_a_flag_is_terminated(mode):
    envs = sn.make_vec(partial(Vanishing, "ab", 3, {"b": (0, 1)}), autoreset_mode=mode)
    envs.reset(seed=0)
    observations, rewards, terminated, truncated, _ = envs.step([0, 0])
    assert (terminated.tolist(), truncated.tolist()) == ([False, True], [False, False])
    assert not observations[1].any()
    assert rewards[1] == 0 < rewards[0]


@pytest.mark.parametrize("mode", MODES[:2])
def test_plain_gymnasium_envs_match_gymnasiums_vector_env(backend, mode):
    make = partial(gymnasium.make, "CartPole-v1")
    theirs = gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode)
    with sn.make_vec(make, 3, autoreset_mode=mode, reseed_episodes=False, **backend) as envs:
        assert envs.row_agents == ["agent_0"] * 3
        assert_same(envs.reset(seed=[4, 5, 6])[0], theirs.reset(seed=4)[0])
        ended = 0
        for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
            found, expected = envs.step(actions), theirs.step(actions)
            assert_same(found[:4], expected[:4])
            assert_same(found[4].get("final_obs"), expected[4].get("final_obs"))
            ended += found[2].sum()
    assert ended > 3


@pytest.mark.parametrize("space", [None, PIXELS], ids=["small", "large"])
def test_writing_into_results_changes_nothing_later(backend, space):
    factory = partial(Toy, 2, 4, observation_space=space, info=step_info, reuse=True)
    some = {"reset_mask": np.array([True, True, False, False])}
    with sn.make_vec(factory, 2, **backend) as scribbled, sn.make_vec(factory, 2) as untouched:
        scribbled.reset(seed=0), untouched.reset(seed=0)
        for step in range(9):
            found, expected = (
                envs.reset(options=some) if step % 3 == 1 else envs.step([1, 2, 3, 0])
                for envs in (scribbled, untouched)
            )
            assert_same(found, expected)
            for array in (*found[:-1], *found[-1].values()):
                array[...] = 0


def test_copy_false_returns_views_with_the_same_values(backend):
    factory = partial(Toy, observation_space=PIXELS)
    with sn.make_vec(factory, 2, copy=False, **backend) as views, sn.make_vec(factory, 2) as owned:
        first, _ = views.reset(seed=0)
        owned.reset(seed=0)
        for _ in range(8):
            result = views.step([1] * 6)
            assert_same(result, owned.step([1] * 6))
        assert np.shares_memory(first, result[0])
    assert result[0].any()  # a view stays readable after close
