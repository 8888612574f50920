"""A pool's draws, calls and score, held to the logs of the envs."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from tests.policies.envs import Duel, total
from tests.reference import MODES
from tests.vector.teams.test_view import Counter as Recurrent


class Always:
    def __init__(self, action):
        self.action, self.calls = action, 0

    def __call__(self, observations):
        self.calls += 1
        return [self.action] * len(observations)


def run(view, steps):
    for _ in range(steps):
        view.step(np.ones(view.num_envs, int))
        if view.autoreset_mode.value == "Disabled" and view.game_ended.any():
            view.reset(options={"reset_mask": view.game_ended[view.row_copies]})


def games_of(envs):
    return [game for games in envs.get_attr("finished") for game in games]


def score(pool):
    return np.array([pool.wins, pool.draws, pool.losses]).T.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_one_policy_plays_each_game_and_is_scored(mode):
    pool = sn.OpponentPool([Always(0), Always(1), Always(2), Always(3)], weights=[1, 1, 2, 0])
    with sn.make_teams(Duel, 16, autoreset_mode=mode) as teams:
        view = teams.view("red", {"blue": pool})
        view.reset(seed=0)
        run(view, 60)
        games = games_of(view)
    played = [{step[agent] for step in game for agent in ("blue_0", "blue_1")} for game in games]
    assert {len(each) for each in played} == {1}
    n = Counter(each.pop() for each in played)
    assert score(pool) == [[n[0], 0, 0], [0, n[1], 0], [0, 0, n[2]], [0, 0, 0]]
    assert np.allclose([n[i] / len(games) for i in range(4)], [0.25, 0.25, 0.5, 0], atol=0.08)
    assert all(50 < each.calls <= 60 for each in pool.policies[:3])
    assert pool.policies[3].calls == 0


def test_draws_depend_on_no_backend_mode_or_order(backend):
    def played(first_ready, **options):
        pool = sn.OpponentPool([Always(0), sn.RandomPolicy(), Always(2)], seed=3)
        with sn.make_teams(Duel, 4, **options) as teams:
            view = teams.view("red", {"blue": pool})
            view.reset(seed=0)
            rows = np.arange(8)
            for _ in range(160 if first_ready else 0):
                view.send(np.ones(len(rows), int), rows)
                rows = view.recv(1).rows
            if first_ready:
                view.recv(3)
            else:
                run(view, 40)
            by_copy = view.get_attr("finished")
        signs = Counter(np.sign(total(g, "red") - total(g, "blue")) for c in by_copy for g in c)
        assert np.sum(score(pool), axis=0).tolist() == [signs[1], signs[0], signs[-1]]
        return by_copy

    expected, found = played(False), played(True, autoreset_mode="SameStep", **backend)
    shared = [min(len(a), len(b)) for a, b in zip(expected, found, strict=True)]
    assert sum(shared) > 15
    assert all(a[:n] == b[:n] for a, b, n in zip(expected, found, shared, strict=True))


def test_growing_and_reweighting_spare_the_games_under_way():
    pool = sn.OpponentPool([Always(0)])
    with sn.make_teams(partial(Duel, length=3), 2, autoreset_mode="SameStep") as teams:
        view = teams.view("red", {"blue": pool})
        view.reset(seed=0)
        run(view, 1)
        pool.add(Always(2), weight=5)
        assert (len(pool), pool.weights) == (2, (1, 5))
        pool.weights = np.array([False, True])
        run(view, 5)
        assert [total(game, "blue") for game in games_of(view)] == [0, 12, 0, 12]
    assert score(pool) == [[2, 0, 0], [0, 0, 2]]


def test_only_whole_games_count_and_each_once():
    pool = sn.OpponentPool([Always(0), Always(3)], weights=[1, 0])
    factory = partial(Duel, ["red_0", "blue_0", "green_0"], 3)
    with sn.make_teams(factory, autoreset_mode="SameStep", on_failure="restart") as teams:
        view = teams.view("red", {"blue": Always(0), "green": Always(0)})
        view.reset(seed=0)
        run(view, 1)
        view.set_opponent("blue", pool)
        view.set_opponent("green", pool)
        run(view, 4)
        view.reset()
        assert not np.any(score(pool))
        pool.weights = [0, 1]
        run(view, 3)
        view.set_attr("brittle", True)
        assert view.step([1])[4]["restarted"].all()
    assert score(pool) == [[1, 0, 0], [0, 0, 0]]


def test_a_recurrent_member_remembers_only_moves_that_were_played():
    pool = sn.OpponentPool([Recurrent(), Always(0)])
    model = pool.policies[0]
    with sn.make_teams(partial(Duel, length=3), 9, autoreset_mode="SameStep") as teams:
        view = teams.view("red", {"blue": pool})
        view.reset(seed=0)
        for step in range(12):
            with pytest.raises(ValueError, match="shape"):
                view.step([0])
            run(view, 1)
            assert set(model.counts[-1]) == {step % 3 + 1}
    assert len({len(each) for each in model.counts}) > 1


def test_bad_input():
    pool = sn.OpponentPool([Always(0), lambda observations: [0]], weights=[0, 1])
    refused = {
        "RandomPolicy": partial(sn.OpponentPool, []),
        "policies to be a list": partial(sn.OpponentPool, Always(0)),
        "policy 1 of the pool to be a function": partial(sn.OpponentPool, [Always(0), "a.zip"]),
        r"policy 2 .* RandomPolicy\(\)": partial(pool.add, sn.RandomPolicy),
        "cannot hold a pool": partial(pool.add, pool),
        "0 or more, and finite": partial(pool.add, Always(0), weight=np.nan),
        "each weight": partial(setattr, pool, "weights", [1, -1]),
        "each of the pool's 2 policies": partial(setattr, pool, "weights", [1]),
        "one above 0": partial(setattr, pool, "weights", [0, 0]),
        "seed to be an int": partial(sn.RandomPolicy, seed=0.5),
    }
    for message, call in refused.items():
        with pytest.raises(sn.VecEnvError, match=message):
            call()
    assert (len(pool), pool.weights, len(pool.wins)) == (2, (0, 1), 2)
    with sn.make_teams(Duel, 2) as teams:
        view = teams.view("red", {"blue": pool})
        view.reset(seed=0)
        with pytest.raises(ValueError, match=r"(?s)shape \(4,\).*its policy 1.*team 'blue'"):
            run(view, 1)
        assert view.get_attr("steps") == (0, 0)
