"""Every row equals a plain loop over real envs, through several ends of games."""

import importlib
from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from tests.reference import MODES, compare

# name: (module, arguments, steps). SISL's versioned names differ among the PettingZoos we support.
ENVS = {
    "simple_spread": ("mpe2.simple_spread_v4", {"max_cycles": 6}, 24),
    "simple_reference": (
        "mpe2.simple_reference_v3",
        {"max_cycles": 6, "continuous_actions": True},
        24,
    ),
    "kaz": (
        "pettingzoo.butterfly.knights_archers_zombies_v11",
        {"spawn_delay": 2, "max_zombies": 20},
        330,
    ),
    "pistonball": (
        "pettingzoo.butterfly.pistonball_v6",
        {"n_pistons": 4, "max_cycles": 3, "render_mode": "rgb_array"},
        12,
    ),
    "pursuit": ("pettingzoo.sisl.pursuit.pursuit", {"max_cycles": 4, "n_pursuers": 3}, 15),
    "multiwalker": ("pettingzoo.sisl.multiwalker.multiwalker", {"max_cycles": 8}, 28),
    "rps": ("pettingzoo.classic.rps_v2", {"max_cycles": 4}, 16),
    "battle": ("magent2.environments.battle_v4", {"map_size": 12, "max_cycles": 10}, 34),
}


def factory_of(name):
    module, kwargs, _ = ENVS[name]
    return partial(importlib.import_module(module).parallel_env, **kwargs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ENVS)
def test_rows_equal_a_plain_loop(backend, name, mode):
    factory = factory_of(name)
    with sn.make_vec(factory, 2, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, factory, ENVS[name][2])
    assert all(game.games >= 2 for game in games)
    if name == "kaz":
        assert any(game.early_deaths for game in games)


@pytest.mark.parametrize(("direct", "path"), [(None, "direct"), (True, "direct"), (False, "plain")])
def test_the_direct_option_chooses_the_path_and_changes_no_row(direct, path):
    factory = factory_of("rps")
    with sn.make_vec(factory, 2, direct=direct) as envs:
        assert all(game.games for game in compare(envs, factory, 10))
        assert envs.stepping.path == path


def test_direct_drive_sees_what_set_attr_changes():
    with sn.make_vec(factory_of("simple_spread")) as envs:
        envs.reset(seed=0)
        envs.set_attr("max_cycles", 2)
        assert [envs.step([0, 0, 0])[3].all() for _ in range(2)] == [False, True]


def test_box_actions_out_of_bounds_are_clipped_only_by_the_envs_own_wrappers():
    factory, rng = factory_of("simple_reference"), np.random.default_rng(0)
    with sn.make_vec(factory, 2) as envs:
        shape = envs.action_space.shape
        games = compare(envs, factory, 9, policy=lambda _: rng.normal(0, 3, shape).astype("f4"))
    assert all(game.games for game in games)
