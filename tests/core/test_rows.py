"""Every row equals a plain loop over toy envs."""

from functools import partial

import pytest

import supersuit_next as sn
from tests.reference import MODES, compare
from tests.toys import Toy, step_info


@pytest.mark.parametrize("mode", MODES)
def test_deaths_and_births(backend, mode):
    factory = partial(Toy, 4, (3, 8), "random", info=step_info, reuse=True)
    with sn.make_vec(factory, 5, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, factory, 60)
    assert all(game.games > 2 and game.early_deaths and game.births for game in games)
