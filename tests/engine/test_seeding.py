"""Copies differ, runs repeat, and neither depends on what was done to the env before."""

import random
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import supersuit_next as sn
from supersuit_next._core.seeds import derive, game_seeds, mix, policy_seed
from tests.reference import MODES, assert_same, later_seed
from tests.toys import Toy
from tests.variants import GlobalDice, Walk


def distinct_copies(envs, observations):
    return len({rows.tobytes() for rows in np.split(observations, envs.num_copies)})


def seeds_given(envs):
    return [[seed for seed, _ in resets] for resets in envs.get_attr("resets")]


def test_seeds_depend_on_the_seed_and_the_index_alone(backend):
    with sn.make_vec(Toy, 4, **backend) as envs, sn.make_vec(Toy, 7) as more:
        assert envs.seeds == [None] * 4
        envs.reset(seed=np.int64(0))
        more.reset(seed=0)
        assert envs.seeds == more.seeds[:4] == [resets[0] for resets in seeds_given(envs)]
        assert envs.seeds == [0, 1840573369, 1120158790, 1273348824]  # users' runs must repeat
        assert {type(resets[0]) for resets in seeds_given(envs)} == {int}


@pytest.mark.parametrize("seed", [0, 1, 2**30, 2**31 - 1, 2**31, 2**80])
def test_derived_seeds_are_distinct_and_below_2_to_the_31(seed):
    family = [derive(seed, index) for index in range(5000)]
    assert family[0] == seed
    assert len(set(family)) == 5000
    assert all(0 <= each < 2**31 for each in family[1:])


@pytest.mark.parametrize("root", [0, 7, 2**80])
def test_the_quick_seeds_of_games_and_policies_equal_the_plain_ones(root):
    seeds = game_seeds(root, 3, 9)
    assert [next(seeds) for _ in range(3)] == [mix(root, 3, number) for number in (9, 10, 11)]
    assert policy_seed((root, 2)) == mix("high", root, 2) << 31 | mix("low", root, 2)


def test_nearby_runs_share_no_copy():
    assert len({derive(seed, index) for seed in range(1000) for index in range(128)}) == 128_000
    # Two runs share a seed only if their seeds differ by a multiple of the stride, modulo 2**30.
    from supersuit_next._core.seeds import _HALF, _STRIDE

    gaps = np.arange(1, 1024) * _STRIDE % _HALF
    assert np.minimum(gaps, _HALF - gaps).min() > 400_000


def api_tested():
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()
    parallel_api_test(env, num_cycles=3)
    return env


def checked():
    check_env(env := Walk(), skip_render_check=True)
    return env


def seeded():
    (env := Toy()).reset(seed=3)
    return env


@pytest.mark.parametrize("prepare", [api_tested, checked, seeded])
def test_clones_of_a_seeded_env_differ_and_can_be_replayed(backend, prepare):
    env = prepare()
    with sn.make_vec(env, 8, **backend) as envs, sn.make_vec(env, 8) as again:
        first, _ = envs.reset()
        assert distinct_copies(envs, first) == 8
        assert not np.array_equal(again.reset()[0], first)
        assert_same(again.reset(seed=envs.seeds)[0], first)
        for _ in range(28):
            actions = envs.action_space.sample()
            assert_same(again.step(actions), envs.step(actions))


@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("options", [None, lambda copy, episode: None])
def test_every_game_gets_a_seed_whoever_begins_it(backend, mode, options):
    make = partial(sn.make_vec, autoreset_mode=mode, autoreset_options=options, **backend)
    with make(partial(Toy, 1, 1), 2) as envs:
        envs.reset(seed=[7, 7])
        for _ in range(4):
            infos = envs.step([0, 0])[4]
            assert infos["episode_seed"].tolist() == envs.seeds
            assert envs.seeds == [given[-1] for given in seeds_given(envs)]
        envs.reset()
        later = range(1, 6 if mode == "SameStep" else 4)
        assert seeds_given(envs) == [[7, *(later_seed(7, c, n) for n in later)] for c in (0, 1)]


def test_none_in_a_list_leaves_every_game_to_the_env():
    envs = sn.make_vec(partial(Toy, 1, 1), 2, autoreset_mode="SameStep")
    envs.reset(seed=[None, 3])
    infos = envs.step([0, 0])[4]
    assert seeds_given(envs) == [[None, None], [3, later_seed(3, 1, 1)]]
    assert infos["_episode_seed"].tolist() == [False, True]
    assert infos["final_info"]["_episode_seed"].tolist() == [False, True]


def test_a_seed_whose_reset_raised_is_not_tried_again():
    class Unlucky(Toy):
        def reset(self, seed=None, options=None):
            assert seed != later_seed(0, 0, 1)
            return super().reset(seed, options)

    envs = sn.make_vec(partial(Unlucky, 1, 1), autoreset_mode="SameStep")
    envs.reset(seed=0)
    with pytest.raises(sn.EnvError, match="reset"):
        envs.step([0])
    envs.reset()
    assert envs.seeds == [later_seed(0, 0, 2)]


def test_without_reseeding_later_resets_continue_the_streams():
    envs = sn.make_vec(partial(Toy, 1, 1), 2, autoreset_mode="SameStep", reseed_episodes=False)
    envs.reset()
    first = envs.seeds
    envs.step([0, 0])
    envs.reset()
    assert seeds_given(envs) == [[first[0], None, None], [first[1], None, None]]
    assert envs.seeds == first


def test_a_list_is_passed_on_as_it_is():
    envs = sn.make_vec(Toy, 3)
    envs.reset(seed=[5, None, np.int32(5)])
    envs.reset(seed=np.array([1, 2, 3]))
    assert seeds_given(envs) == [[5, 1], [None, 2], [5, 3]]
    kept = sn.make_vec(seeded, 2)
    assert distinct_copies(kept, kept.reset(seed=[None, None])[0]) == 1


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True, [1], [1] * 6, [1, 2.0], [1, -2]])
def test_a_bad_seed_resets_nothing(seed):
    envs = sn.make_vec(Toy, 2)
    with pytest.raises(sn.VecEnvError, match="seed"):
        envs.reset(seed=seed)
    assert envs.get_attr("resets") == ([], [])


def test_workers_global_generators_are_seeded_apart(workers):
    with sn.make_vec(partial(GlobalDice, 1), 2, **workers) as envs:
        first, again, other = (envs.reset(seed=seed)[1] for seed in (0, 0, 1))
    assert_same(again, first)
    assert len({*first["python"], *first["numpy"], *other["python"], *other["numpy"]}) == 8


def test_the_callers_global_generators_are_untouched(backend):
    before = random.getstate(), np.random.get_state()
    with sn.make_vec(Toy, 2, **backend) as envs:
        envs.reset()
        envs.reset(seed=0)
        envs.step([0] * 6)
    assert_same((random.getstate(), np.random.get_state()), before)


def test_sampling_from_our_spaces_leaves_the_envs_own_alone():
    env, twin = Toy(), Toy()
    envs = sn.pettingzoo_env_to_vec_env(env)
    for each in (env, twin):
        each.action_space("agent_0").seed(0)
    envs.single_action_space.sample(), envs.action_space.sample()
    ours, theirs = (each.action_space("agent_0").np_random.random() for each in (env, twin))
    assert ours == theirs


class Echo(Toy):
    """Pays each agent the action that reached it."""

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, dict(actions), *rest


def test_sticky_actions_stick_apart_in_every_row_under_the_librarys_seeds():
    space = spaces.Discrete(100)
    envs = sn.make_vec(lambda: sn.sticky_actions_v0(Echo(3, 99, action_space=space), 0.5), 2)
    envs.reset(seed=0)
    envs.reset()
    stuck = np.array([envs.step([step] * 6)[1] != step for step in range(60)])
    assert len({tuple(row) for row in stuck.T}) == 6
