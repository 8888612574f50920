"""A policy for each side: returns, wins and last infos equal the logs of the envs."""

import pickle
from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from supersuit_next.wrappers import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics
from tests.policies.envs import Duel, total
from tests.reference import MODES, assert_same
from tests.vector.teams.envs import three_teams, two_teams

AGENTS = ["red_0", "blue_0", "green_0", "red_1", "blue_1", "green_1"]


def sign(observations):
    return (observations[:, 0] > 0).astype(int)


@pytest.mark.parametrize("mode", MODES)
def test_three_sides_in_one_pass(backend, mode):
    policies = {"red": sign, "blue": lambda obs: 1 - sign(obs), "green": sn.RandomPolicy()}
    with sn.make_teams(partial(Duel, AGENTS), 3, autoreset_mode=mode, **backend) as teams:
        result = sn.evaluate(teams, policies, 50, seed=0, confidence=0.9)
        by_copy = teams.get_attr("finished")
    games = [by_copy[game % 3][game // 3] for game in range(50)]
    assert sum(map(len, by_copy)) == 50
    assert result.agents == AGENTS
    assert result.returns.tolist() == [[total(game, agent) for agent in AGENTS] for game in games]
    assert result.lengths.tolist() == [*map(len, games)]
    assert result.final_infos == [{a: {"steps": len(g), "name": a} for a in AGENTS} for g in games]
    for team in policies:
        best_other = [max(total(g, other) for other in policies if other != team) for g in games]
        expected = np.sign(np.subtract([total(game, team) for game in games], best_other))
        assert result.outcomes[team].tolist() == expected.tolist()
        for shares, outcome in ((result.wins, 1), (result.draws, 0), (result.losses, -1)):
            share, spread = np.mean(expected == outcome), 1.644854**2 / 50
            ends = np.roots([1 + spread, -2 * share - spread, share**2])  # of the score test
            assert shares[team] == pytest.approx((share, *sorted(ends)), abs=1e-6)
    assert set(np.concatenate([*result.outcomes.values()])) == {-1, 0, 1}
    assert f"green wins {result.wins['green'].mean:g} " in " ".join(str(result).split())
    assert_same(vars(pickle.loads(pickle.dumps(result))), vars(result))


def test_one_batch_teams_and_a_view_agree_where_agents_die_early():
    factory = partial(two_teams, info=lambda env, agent: {"t": env.t, "deep": {"who": agent}})
    make, policy = partial(sn.make_teams, factory, 3, reseed_episodes=True), sn.RandomPolicy()
    pool = sn.OpponentPool([policy])
    whole, teams, view = (
        sn.evaluate(envs, policy, 20, seed=0)
        for envs in (
            sn.make_vec(factory, 3, reseed_episodes=True),
            make(),
            make().view("red", {"blue": pool}),
        )
    )
    assert_same(vars(teams), vars(whole))
    assert_same(view.opponent_returns, {"blue": whole.team_returns["blue"]})
    assert_same(view.outcomes, whole.outcomes)
    assert 0 < pool.wins[0] / 20 == view.wins["red"].mean < 1
    assert view.final_infos == [
        {agent: info for agent, info in infos.items() if "red" in agent}
        for infos in whole.final_infos
    ]
    assert any(len({info["t"] for info in infos.values()}) > 1 for infos in whole.final_infos)
    assert whole.final_infos[0]["blue_0"]["deep"] == {"who": "blue_0"}


def test_wrapped_teams_are_frozen_and_give_the_envs_own_returns():
    statistics = RecordEpisodeStatistics(sn.make_teams(two_teams, 2))
    normal = NormalizeObservation(NormalizeReward(statistics))
    for rms in normal.obs_rms.values():
        rms.mean[:] = 5  # so that every observation comes out negative
    result = sn.evaluate(normal, sign, 5, seed=0)
    plain = sn.evaluate(sn.make_vec(two_teams, 2), lambda obs: 0 * sign(obs), 5, seed=0)
    assert_same(result.returns, plain.returns)
    assert normal.obs_rms["red"].count < 1
    assert normal.update_running_mean == {"red": True, "blue": True}
    normal.reset(seed=0)
    assert statistics.game_count == {"red": 0, "blue": 0}
    for _ in range(9):
        normal.step(normal.action_space.sample())
    assert statistics.game_count["red"] > 0


def test_certain_outcomes_and_one_side():
    always = {"red": lambda obs: 1 + 0 * sign(obs), "blue": lambda obs: 0 * sign(obs)}
    result = sn.evaluate(sn.make_teams(Duel), always, 10, seed=0)
    assert result.wins["red"] == result.losses["blue"] == (1, pytest.approx(0.7225, abs=1e-4), 1)
    assert result.draws["red"] == (0, 0, pytest.approx(0.2775, abs=1e-4))
    alone = sn.evaluate(sn.make_teams(Duel), always, 2, teams=lambda agent: "all")
    with pytest.raises(sn.VecEnvError, match="teams=str"):
        _ = alone.wins


def test_a_bad_policy_drops_no_game():
    with sn.make_teams(three_teams) as teams:
        teams.reset(seed=0)
        policies = dict.fromkeys(teams.teams, sn.RandomPolicy())
        refused = {
            r"add \['blue', 'judge'\]": {"red": sign},
            r"drop \['green'\]": {**policies, "green": sign},
            "policy of team 'blue' to be a function": {**policies, "blue": None},
        }
        for message, policy in refused.items():
            with pytest.raises(sn.VecEnvError, match=message):
                sn.evaluate(teams, policy)
        teams.step(teams.action_space.sample())
        assert sn.evaluate(teams, policies, 2).returns.shape == (2, 6)
