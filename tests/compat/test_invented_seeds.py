"""A seed that the user never gave does no harm, even to an env that keeps it."""

import pickle
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import supersuit
from mpe2 import simple_spread_v4

import supersuit_next as ss
from tests.compat.script_envs import Traffic
from tests.toys import Toy


def concat(library, env, *args, **kwargs):
    return library.concat_vec_envs_v1(library.pettingzoo_env_to_vec_env_v1(env), *args, **kwargs)


def games(envs, count=5, **seed):
    """The traffic of so many games, in each copy."""
    envs.reset(**seed)
    return np.array([envs.step(np.zeros(envs.num_envs, int))[1][::2] for _ in range(4 * count)])[
        ::4
    ]


@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
@pytest.mark.parametrize(("copies", "cpus", "kept"), [(1, 0, None), (3, 0, 42), (3, 2, None)])
def test_an_unseeded_script_never_repeats_a_game(copies, cpus, kept, base_class):
    with closing(concat(ss, Traffic(kept), copies, cpus, base_class)) as envs:
        assert len(np.unique([games(envs), games(envs)])) == 10 * copies


def test_a_lone_copy_gets_no_seed():
    theirs = games(concat(supersuit, Traffic(42), 1))
    one = ss.pettingzoo_env_to_vec_env_v1(Traffic(42))
    for envs in (concat(ss, Traffic(42), 1), pickle.loads(pickle.dumps(one)), one):
        np.testing.assert_array_equal(games(envs), theirs)
        assert envs.vector_env.seeds == [None]
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)
    np.testing.assert_array_equal(
        *(each.gym_vec_env_v0(env, 1).reset()[0] for each in (ss, supersuit))
    )


def test_no_seed_is_invented_once_the_user_has_given_one():
    envs = concat(ss, Toy(length=4), 2)
    games(envs, 1)
    games(envs, 2, seed=5)
    envs.reset()
    for copy, resets in enumerate(envs.vector_env.get_attr("resets")):
        seeds = [seed for seed, _ in resets]
        assert None not in seeds[:2] and seeds[2:] == [5 + copy, None, None, None]
    assert np.ptp(games(concat(ss, Traffic(42), 2), seed=[None, None])) == 0


def test_new_names_do_not_inherit_the_old_rules():
    old = ss.pettingzoo_env_to_vec_env_v1(Toy())
    for envs in (ss.make_vec(old), ss.make_vec(old.vector_env)):
        envs.reset()
        assert envs.seeds != [None]


@pytest.mark.parametrize("cpus", [0, 2])
def test_the_usual_script_on_mpe2_stays_batched(cpus):
    with closing(concat(ss, simple_spread_v4.parallel_env(max_cycles=4), 4, cpus)) as envs:
        assert len(np.unique(games(envs, 3), axis=0)) == 3
        assert envs.vector_env.stepping.path == "batched"


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("seed", [None, 0])
def test_our_names_never_repeat_a_game_and_can_replay_the_run(copies, seed, backend):
    with ss.make_vec(Traffic, copies, autoreset_mode="SameStep", **backend) as envs:
        envs.reset(seed=seed)
        seeds = envs.seeds
        played = [envs.step(np.zeros(envs.num_envs, int))[1][::2] for _ in range(20)][::4]
        assert len(np.unique(played)) == 5 * copies
        np.testing.assert_array_equal(games(envs, seed=seeds), played)
