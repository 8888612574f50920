"""Turn-based games with a policy in each seat, held to a plain `agent_iter` loop."""

from functools import partial
from itertools import islice

import numpy as np
import pettingzoo
import pytest

import supersuit_next as sn
from tests.reference import MODES, assert_same, first_seeds
from tests.vector.turn_based.games import Chaos
from tests.vector.turn_based.loop import plain_games, policy, seat_games

PLAYERS = ["p0", "p1", "p2"]


def plain(make, seeds, games):
    by_copy = [[*islice(plain_games(make(), s, index=i), games)] for i, s in enumerate(seeds)]
    return [by_copy[game % len(seeds)][game // len(seeds)] for game in range(games)]


def totals(games, players):
    return [[sum(t.reward for t in game if t.agent == each) for each in players] for game in games]


@pytest.mark.parametrize("mode", MODES)
def test_every_seat_in_one_pass(backend, mode):
    def third(observations, action_masks, row_agents, episode_start):
        assert set(row_agents) == {"p2"}
        starts.append(episode_start.sum())
        return policy(observations, action_masks)

    starts = []
    with sn.make_turn_based(Chaos, 4, autoreset_mode=mode, **backend) as envs:
        result = sn.evaluate(envs, {"p0": policy, "p1": policy, "p2": third}, 41, seed=0)
    games = plain(Chaos, first_seeds(0, 4), 41)
    moves = [[turn.agent for turn in game if turn.action is not None] for game in games]
    assert result.returns.tolist() == totals(games, PLAYERS)
    assert result.lengths.tolist() == [*map(len, moves)]
    assert result.final_infos == [{turn.agent: turn.info for turn in game} for game in games]
    assert 0 < sum(starts) == sum("p2" in each for each in moves) < 41
    sole_best = [own > max(rest) for own, *rest in totals(games, PLAYERS)]
    assert list(result.wins) == PLAYERS
    assert 0 < result.wins["p0"].mean == np.mean(sole_best) < 1


def test_a_view_agrees_and_scores_a_pool_that_may_never_move():
    pool, random = sn.OpponentPool([sn.RandomPolicy()]), sn.RandomPolicy()
    with sn.make_turn_based(partial(Chaos, end=0.4), 3, reseed_episodes=True) as envs:
        whole = sn.evaluate(envs, random, 60, seed=0)
        view = sn.evaluate(envs.view("p1", pool), random, 60, seed=0)
    assert_same(view.outcomes, whole.outcomes)
    assert_same(view.seeds, whole.seeds)
    assert view.final_infos == [{"p1": infos["p1"]} for infos in whole.final_infos]
    counts = [np.sum(whole.outcomes["p1"] == outcome) for outcome in (1, 0, -1)]
    assert [*pool.wins, *pool.draws, *pool.losses] == counts
    assert min(counts) > 0 and (view.lengths == 0).any() and (view.lengths == whole.lengths).any()


class Cooperative(Chaos):
    def _accumulate_rewards(self):
        self.rewards = dict.fromkeys(self.agents, 0.1 if len(self.agents) == 3 else 0)
        super()._accumulate_rewards()


@pytest.mark.parametrize("seat", ["p1", PLAYERS])
def test_rounding_breaks_no_tie(seat):
    random = sn.RandomPolicy()
    with sn.make_turn_based(partial(Cooperative, leave=0, blinds=0, limit=20), 4) as envs:
        whole = sn.evaluate(envs, random, 40, seed=0)
        view = sn.evaluate(envs.view(seat, random), random, 40, seed=0)
    assert {share.mean for result in (whole, view) for share in result.draws.values()} == {1}
    assert_same(view.returns[:, 0], whole.returns[:, 0])
    assert view.returns.min() > 0 and (view.lengths == 0).any()


def test_a_game_counts_once_for_a_pool_in_two_seats():
    pool = sn.OpponentPool([policy])
    with sn.make_turn_based(Chaos, 3) as envs:
        view = envs.view("p0", pool)
        view.set_opponent("p2", pool, deterministic=True)
        result = sn.evaluate(view, policy, 20, seed=0)
    assert pool.wins + pool.draws + pool.losses == 20
    assert pool.wins == np.sum(result.outcomes["p0"] == 1) > 0


def test_random_tictactoe_has_the_known_odds():
    with sn.make_turn_based(partial(pettingzoo.make, "aec", "classic/tictactoe-v3"), 50) as envs:
        result = sn.evaluate(envs, sn.RandomPolicy(), 1500, seed=0, confidence=0.99)
    for shares, exact in ((result.wins, 737), (result.draws, 160), (result.losses, 363)):
        assert shares["player_1"].low < exact / 1260 < shares["player_1"].high
    assert (result.lengths.min(), result.lengths.max()) == (5, 9)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_view_says_where_episodes_start_and_games_were_cut_off(mode):
    make = partial(Chaos, limit=5, leave=0.2)
    with sn.make_turn_based(make, autoreset_mode=mode) as envs:
        view = envs.view("p0", policy)
        observations, _ = view.reset(seed=0)
        played = (pair for pair in seat_games(make(), 0, 0, ["p0"]) if len(pair[0]) > 1)
        after_it_left = 0
        for own, turns in islice(played, 60):
            for move in range(len(own) - 1):
                assert view.episode_starts.tolist() == [move == 0]
                observations, *_ = view.step(policy(observations, view.action_masks()))
            assert view.game_truncated.tolist() == [any(turn.truncated for turn in turns)]
            after_it_left += view.game_truncated[0] and own[-1].terminated
            if mode == "NextStep":
                assert not view.episode_starts.any()
                observations, *_ = view.step([0])
    assert after_it_left


def test_bad_policies():
    with sn.make_turn_based(Chaos, 8) as envs:
        seated = dict.fromkeys(PLAYERS, policy)
        refused = {
            r"players \['p0', 'p1', 'p2'\].*add \['p1', 'p2'\]": (envs, {"p0": policy}),
            "policy of 'p1' to be a function": (envs, {**seated, "p1": 3}),
            "(?s)one for each row.*policy of 'p2'": (envs, {**seated, "p2": lambda obs: [0] * 9}),
            "make_turn_based gives": (envs.view("p0", policy), seated),
        }
        for message, arguments in refused.items():
            with pytest.raises(sn.VecEnvError, match=message):
                sn.evaluate(*arguments, seed=0)
        assert len(sn.evaluate(envs, seated, 3, seed=0).lengths) == 3
