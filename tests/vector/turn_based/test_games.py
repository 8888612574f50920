"""The turn-based env itself: its sources, options, direct drive and errors."""

from functools import partial

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.classic import tictactoe_v3
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import wrappers

import supersuit_next as sn
from supersuit_next._fast.verify import audit as provenance
from tests.vector.turn_based.games import (
    Chaos,
    Lingers,
    NeverAccumulates,
    NeverClears,
    Stale,
    Vanishes,
    Vectors,
    checked,
    under_wrappers,
)
from tests.vector.turn_based.loop import check_moves, plain_games, policy, row, same

direct_connect_four = partial(under_wrappers, connect_four.raw_env)
EITHER_FAST_PATH = pytest.mark.parametrize(
    "make", [partial(under_wrappers, tictactoe.raw_env), tictactoe.env], ids=["direct", "batched"]
)


@pytest.mark.parametrize(
    "source", [tictactoe_v3, "classic/tictactoe-v3", tictactoe.env(), [tictactoe.env] * 2]
)
def test_every_way_of_naming_an_env(source):
    with sn.make_turn_based(source, 2) as games:
        assert check_moves(games, tictactoe.env, 12)["games"]
    with pytest.raises(sn.VecEnvError, match="make_turn_based"):
        sn.make_vec(source, 2)


def test_other_kinds_of_env_are_sent_to_the_right_constructor():
    with pytest.raises(TypeError, match="use make_vec"):
        sn.make_turn_based(simple_spread_v4.parallel_env)
    with pytest.raises(TypeError, match="use make_vec"):
        sn.make_turn_based("CartPole-v1")
    with pytest.raises(sn.DeprecatedWrapper, match="make_turn_based"):
        sn.vectorize_aec_env_v0(tictactoe.env(), 2)


def test_the_trial_for_a_worker_count_plays_legal_moves(capfd):
    with sn.make_turn_based(tictactoe.env, 2, num_workers="auto") as games:
        assert check_moves(games, tictactoe.env, 12)["games"]
    assert "Illegal move" not in "".join(capfd.readouterr())


def test_the_loser_is_paid_on_the_winners_move():
    with sn.make_turn_based(tictactoe.env) as games:
        games.reset(seed=0)
        for move in (0, 3, 1, 4, 2):
            _, rewards, terminated, *_ = games.step([move])
        assert (rewards.tolist(), terminated[0], games.to_move[0]) == ([[1, -1]], True, -1)
        assert games.action_masks().all()


def test_send_and_recv_play_the_same_games(backend):
    with sn.make_turn_based(Chaos, 4, autoreset_mode="SameStep", **backend) as games:
        observations, _ = games.reset(seed=[0, 1, 2, 3])
        totals, ends = np.zeros((4, 3)), [[] for _ in range(4)]
        games.send(policy(observations, games.action_masks()))
        while min(map(len, ends)) < 3:
            observations, rewards, terminated, truncated, infos, rows = games.recv(2)
            totals[rows] += rewards
            for place in np.flatnonzero(terminated | truncated):
                ends[rows[place]].append((totals[rows[place]].tolist(), infos["final_obs"][place]))
                totals[rows[place]] = 0
            games.send(policy(observations, games.action_masks(rows)), rows)
    for seed, own in enumerate(ends):
        for (paid, last), turns in zip(own, plain_games(Chaos(), seed, index=seed), strict=False):
            assert paid == [sum(t.reward for t in turns if t.agent == f"p{i}") for i in range(3)]
            mover = [turn.agent for turn in turns if turn.action is not None][-1]
            assert same(last, [turn for turn in turns if turn.agent == mover][-1].observation)


@pytest.mark.parametrize("masks", ["observation", "info", "method"])
def test_padding_and_agent_ids(masks):
    make = partial(Chaos, unequal=True, masks=masks, leave=0, end=0, limit=30)
    with pytest.raises(ValueError, match="pad=True"):
        sn.make_turn_based(make)
    with sn.make_turn_based(make, pad=True, agent_id=True) as games:
        observations, _ = games.reset(seed=3)
        turns = next(plain_games(make(), 3))[:30]
        assert {turn.agent for turn in turns} == {"p0", "p1", "p2"}
        for turn in turns:
            seen, own = row(observations, 0), turn.observation
            if masks == "observation":
                seen, own = np.append(seen["observation"], seen["agent_id"]), own["observation"]
            label = np.arange(3) == games.to_move[0]
            assert seen.tolist() == [*own, *[0] * (5 - len(own)), *label]
            assert games.action_masks()[0].tolist() == [*turn.mask, *[False] * (5 - len(own))]
            observations, *_ = games.step([turn.action])


def test_sticky_flags_and_padding_after_the_end():
    make = [partial(Chaos, limit=limit, end=0, leave=0) for limit in (1, 9)]
    options = {"autoreset_mode": "Disabled", "done_signal": "sticky", "with_state": True}
    with sn.make_turn_based(make, **options) as games:
        games.reset(seed=0)
        observations, _, terminated, truncated, _ = games.step([0, 0])
        assert truncated.tolist() == games.game_truncated.tolist() == [True, False]
        assert observations["observation"][0].any() and not terminated.any()
        observations, rewards, terminated, truncated, _ = games.step([None, 0])
        assert terminated.tolist() == [True, False] and not truncated.any()
        assert not observations["observation"][0].any() and not rewards[0].any()
        assert games.state()[:, 0].tolist() == [1, 2] and games.final_state()[0, 0] == 1


def test_refused_actions_step_nothing():
    with sn.make_turn_based(tictactoe.env, 3) as games:
        games.reset(seed=0)
        games.step([0, 0, 0])
        with pytest.raises(ValueError, match=r"shape \(3,\)"):
            games.step([1, 1])
        with pytest.raises(ValueError, match=r"row 2 \(copy 2, agent 'player_2'\) is 9"):
            games.step([1, 1, 9])
        assert games.step([1, 1, 1])[0]["observation"].sum() == 6


@pytest.mark.parametrize(
    ("kind", "message"), [(Lingers, "_was_dead_step"), (Vectors, "a float32 holds")]
)
def test_a_broken_env_is_an_error_and_no_hang(kind, message):
    with sn.make_turn_based(partial(kind, end=1), on_failure="restart") as games:
        games.reset(seed=0)
        with pytest.raises(ValueError, match=message):
            games.step([0])


def test_players_who_vanish_are_still_paid():
    env = Vanishes(end=1, blinds=0)
    env.reset(seed=1)
    env.step(0)
    with sn.make_turn_based(partial(Vanishes, end=1, blinds=0)) as games:
        games.reset(seed=1)
        observations, rewards, terminated, *_ = games.step([0])
    assert rewards[0].tolist() == list(env.rewards.values()) and rewards.any()
    assert terminated[0] and not observations["observation"].any()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: wrappers.OrderEnforcingWrapper(env),
        lambda env: sn.frame_stack_v1(sn.clip_reward_v0(env, -0.25, 0.25)),
        lambda env: sn.frame_skip_v0(env, 2),
    ],
)
def test_players_who_vanish_at_the_limit_are_observed(wrap):
    def last_move(kind):
        rules = {"limit": 6, "end": 0, "leave": 0, "blinds": 0, "masks": "info", "unequal": True}
        options = {"pad": True, "agent_id": True, "autoreset_mode": "SameStep"}
        with sn.make_turn_based(lambda: wrap(kind(**rules)), **options) as games:
            games.reset(seed=4)
            while not (result := games.step([0]))[3][0]:
                pass
        return *result[1:4], result[4]["final_obs"][0], result[4]["final_info"]["board"]

    np.testing.assert_equal(found := last_move(Vanishes), last_move(partial(NeverClears, None)))
    assert found[0].any() and not found[1][0]


@pytest.mark.parametrize("adds_again", [False, True])
def test_rewards_that_a_dead_step_leaves_are_paid_once(adds_again):
    with sn.make_turn_based(partial(NeverClears, adds_again, leave=0.3), 2) as games:
        seen = check_moves(games, partial(NeverClears, None, leave=0.3), 30)
    assert seen["early exits"] and seen["rewarded"]


@pytest.mark.parametrize("kind", [Stale, NeverAccumulates])
def test_rewards_that_disagree_with_last_are_refused(kind):
    with sn.make_turn_based(kind) as games, pytest.raises(ValueError, match="one of them is wrong"):
        check_moves(games, kind, 9)


def test_a_cost_for_each_step_adds_up_as_in_a_plain_loop():
    def make():
        return sn.reward_lambda_v0(tictactoe.env(), lambda reward: reward - 0.25)

    turns, total = next(plain_games(make(), 0)), 0
    with sn.make_turn_based(make) as games:
        games.reset(seed=0)
        for turn in turns:
            total += 0 if turn.action is None else games.step([turn.action])[1][0]
    players = games.possible_agents
    assert total.tolist() == [sum(t.reward for t in turns if t.agent == a) for a in players]


@EITHER_FAST_PATH
def test_a_call_may_end_a_game_but_not_pass_the_turn(make):
    with sn.make_turn_based(make) as games:
        games.reset(seed=0)
        games.set_attr("truncations", {"player_1": True, "player_2": True})
        assert games.step([0])[3][0]
        games.reset()
        games.set_attr("agent_selection", "player_2")
        with pytest.raises(ValueError, match="given the turn to 'player_2'"):
            games.step([0])


def test_stepping_says_what_is_driven_directly():
    def path(make, **options):
        with sn.make_turn_based(make, **options) as games:
            return games.stepping[:2]

    def foreign():
        return wrappers.BaseWrapper(checked())

    assert path(checked) == ("direct", None)
    assert path(direct_connect_four, agent_id=True) == ("direct", "its illegal_reward is not -1")
    assert path(Chaos) == ("plain", None)
    assert path(checked, direct=False) == ("plain", "direct=False was given")
    assert path(foreign) == ("plain", "it is wrapped in BaseWrapper")
    with pytest.raises(ValueError, match="wrapped in BaseWrapper"):
        path(foreign, direct=True)


@pytest.mark.parametrize("when", ["before", "between games"])
@EITHER_FAST_PATH
def test_a_patched_wrapper_is_not_skipped(monkeypatch, make, when):
    step, calls = wrappers.TerminateIllegalWrapper.step, []

    def patch():
        counting = lambda env, action: (calls.append(action), step(env, action))  # noqa: E731
        monkeypatch.setattr(wrappers.TerminateIllegalWrapper, "step", counting)

    if when == "before":
        patch()
    with sn.make_turn_based(make) as games:
        games.reset()
        patch()
        games.reset()
        games.step([4])
        assert calls == [4]
        assert games.stepping[:2] == ("plain", "TerminateIllegalWrapper.step has been patched")


@EITHER_FAST_PATH
def test_unverified_wrappers_are_not_skipped(monkeypatch, make):
    known = {pair for pair in provenance._verified() if "terminate_illegal" not in pair[0]}
    monkeypatch.setattr(provenance, "_verified", lambda: known)
    monkeypatch.setattr(provenance, "_watches", {})
    with sn.make_turn_based(make) as games:
        assert games.stepping.path == "plain" and "differs from" in games.stepping.reason


@pytest.mark.parametrize("where", ["class", "instance", "board", "set_attr"])
@EITHER_FAST_PATH
def test_a_changed_observation_counts(monkeypatch, make, where):
    env = make()
    only_first = lambda *_: np.eye(9, dtype=np.int8)[0]  # noqa: E731
    with sn.make_turn_based(lambda: env) as games:
        games.reset()
        if where == "class":
            monkeypatch.setattr(tictactoe.raw_env, "_get_mask", only_first)
        elif where == "instance":
            env.unwrapped._get_mask = only_first
        elif where == "board":
            env.unwrapped.board.legal_moves = lambda: [0]
        else:
            games.set_attr("_get_mask", only_first)
        games.step([4]) if where == "set_attr" else games.reset()
        assert games.action_masks().sum() == 1


def test_a_board_in_another_form_is_observed_by_the_env():
    with sn.make_turn_based(direct_connect_four) as games:
        games.reset()
        games.set_attr("board", np.eye(1, 42, 41)[0] * 2)
        assert games.step([0])[0]["observation"][0, 5, [0, 6]].tolist() == [[0, 1], [1, 0]]
