"""Means and intervals take the game as the unit."""

import math
from functools import partial

import pytest

import supersuit_next as sn
from supersuit_next._evaluate.results import t_quantile
from tests.evaluate.test_evaluate import policy
from tests.toys import Toy
from tests.wrappers.loops import RAGGED


@pytest.mark.parametrize(
    ("confidence", "degrees", "tabled"),
    [
        (0.95, 1, 12.706),
        (0.95, 2, 4.303),
        (0.95, 3, 3.182),
        (0.99, 10, 3.169),
        (0.9, 29, 1.699),
        (0.95, 100_000, 1.960),
    ],
)
def test_students_t(confidence, degrees, tabled):
    assert t_quantile(confidence, degrees) == pytest.approx(tabled, abs=5e-4)


def test_estimates_and_their_table():
    result = sn.evaluate(sn.make_vec(RAGGED, 2), policy, 11, seed=0, confidence=0.99)
    lines = str(result).splitlines()
    assert lines[0].split() == ["11", "games", "mean", "99%", "interval"]
    returns = result.returns
    for name, estimate, values in [
        ("red_1", result.by_agent["red_1"], returns[:, 1]),
        ("team red", result.by_team["red"], returns[:, 0] + returns[:, 1]),
        ("mean of agents", result.mean_return, returns.mean(axis=1)),
        ("game length", result.mean_length, result.lengths),
    ]:
        mean, reach = values.mean(), 3.16927 * values.std(ddof=1) / math.sqrt(11)
        assert estimate == pytest.approx((mean, mean - reach, mean + reach), abs=1e-3)
        (words,) = (line.split() for line in lines if line.startswith(name))
        assert [float(words[i]) for i in (-4, -3, -1)] == pytest.approx(estimate, rel=1e-4)


def test_one_game_of_a_crowd():
    result = sn.evaluate(sn.make_vec(partial(Toy, 50, 2)), policy, 1, teams=lambda _: "all")
    assert result.by_team == {"all": (result.returns.sum(), -math.inf, math.inf)}
    assert len(str(result).splitlines()) == 5
