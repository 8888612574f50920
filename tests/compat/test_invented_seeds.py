"""A seed that the user never gave does no harm, even to an env that keeps it."""

import pickle
import warnings
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import supersuit
from mpe2 import simple_spread_v4

import supersuit_next as ss
from tests.compat.script_envs import NativeTraffic, Short, Traffic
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


@pytest.mark.parametrize(("factory", "copies"), [(Traffic, 1), (Traffic, 3), (NativeTraffic, 2)])
def test_our_names_warn_once_and_the_cure_works(factory, copies, backend):
    make = partial(ss.make_vec, factory, copies, autoreset_mode="SameStep", **backend)
    with make() as envs, pytest.warns(UserWarning, match="reseed_episodes=True") as said:
        first = games(envs, 8)
        np.testing.assert_array_equal(games(envs, 8, seed=envs.seeds), first)
    assert len(said) == 1
    with make(reseed_episodes=True) as envs, warnings.catch_warnings(action="error"):
        assert len(np.unique(games(envs))) == (5 * copies if factory is Traffic else 1)


def test_the_warning_also_comes_from_recv():
    envs = ss.make_vec(Traffic, 3)
    envs.reset()
    envs.send([0] * 6)
    with pytest.warns(UserWarning, match="reseed_episodes"):
        for _ in range(40):
            envs.send([0, 0], envs.recv(1).rows)


@pytest.mark.parametrize(
    ("factory", "seed"),
    [
        (Short, None),  # it has one start
        (lambda: ss.nan_random_v0(ss.sticky_actions_v0(Short(), 0.1)), None),
        (partial(gymnasium.make, "FrozenLake-v1", max_episode_steps=2), None),
        (Toy, None),  # it stores its seeds, and does not use them again
        (Traffic, 0),
    ],
)
def test_other_envs_get_no_warning(factory, seed):
    envs = ss.make_vec(factory, 2, autoreset_mode="SameStep")
    envs.reset(seed=seed)
    began = 0
    for _ in range(40):
        envs.step(envs.action_space.sample())
        began += envs.game_began.sum()
    assert began > 5
