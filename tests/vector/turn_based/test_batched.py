"""A turn-based `BatchedEnv` is played as any turn-based game is."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

import supersuit_next as sn
from tests.reference import MODES, assert_bytes
from tests.resume.runs import assert_resumes
from tests.vector.turn_based.batched_games import Looped, Unseen, toy
from tests.vector.turn_based.loop import check_moves, check_view, policy


@settings(max_examples=15)
@given(
    players=st.integers(1, 4),
    limit=st.integers(1, 12),
    leave=st.sampled_from([0, 0.3]),
    masks=st.sampled_from(["observation", "info", "result"]),
    mode=st.sampled_from(MODES),
    seed=st.integers(0, 1000),
)
def test_toy_games_equal_a_plain_loop(mode, seed, **rules):
    make = partial(toy, **rules)
    with sn.make_turn_based(Looped, 3, env_kwargs=rules, autoreset_mode=mode, check=True) as games:
        assert check_moves(games, make, 20, seed)["games"]
        seats = games.possible_agents[::-1]
        assert check_view(games.view(seats, policy), make, seats, 15, seed)["games"]


def test_every_backend(backend):
    rules = {"players": 4, "masks": "result"}
    with sn.make_turn_based(partial(Looped, **rules), 5, **backend) as games:
        seen = check_moves(games, partial(toy, **rules), 40)
        assert all(seen[key] for key in ("early exits", "twice running", "truncated")), seen
        seen = check_view(games.view("p3", policy), partial(toy, **rules), ["p3"], 30)
        assert all(seen[key] for key in ("unplayed", "left_early", "truncated")), seen
        assert games.stepping.path == "batched"


@pytest.mark.parametrize("masks", ["observation", "result"])
def test_options_pools_and_evaluate_give_what_the_instances_give(masks):
    def run(source):
        options = {"agent_id": True, "pad": True, "with_state": True, "autoreset_mode": "SameStep"}
        rules = {"masks": masks, "render_mode": "rgb_array"}
        with sn.make_turn_based(source, 4, env_kwargs=rules, **options) as games:
            pool = sn.OpponentPool([sn.RandomPolicy(), policy])
            view = games.view("p1", pool)
            shown = [view.reset(seed=0)[0]]
            for _ in range(20):
                shown += view.step(view.action_masks().argmax(axis=1))[:4]
                shown += [view.state(), view.final_state(), view.render()]
            assert pool.wins.sum() and pool.losses.sum()
            scores = sn.evaluate(games, sn.RandomPolicy(), episodes=8, seed=1)
            return shown, pool.wins, pool.losses, str(scores)

    assert_bytes(run(Looped), run(toy))


@pytest.mark.parametrize("source", [toy, Looped])
def test_a_terminated_learner_does_not_get_the_mask_of_a_truncated_player(source):
    rules, endings = {"masks": "info", "players": 3, "limit": 8, "leave": 0.3}, 0
    with sn.make_turn_based(source, 16, env_kwargs=rules) as games:
        view = games.view("p2", sn.RandomPolicy())
        view.reset(seed=0)
        for _ in range(60):
            terminated = view.step(view.action_masks().argmax(axis=1))[2]
            assert view.action_masks()[terminated].all()
            endings += terminated.sum()
    assert endings


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("source", [toy, Looped])
def test_a_mover_who_terminates_as_time_runs_out_needs_no_last_mask(source, mode):
    rules, endings = {"masks": "info", "players": 3, "limit": 1, "leave": 0.5}, 0
    with sn.make_turn_based(source, env_kwargs=rules, autoreset_mode=mode) as games:
        for seed in range(20):
            games.reset(seed=seed)
            (plain := toy(**rules)).reset(seed=seed)
            mover, moves = plain.agent_selection, games.action_masks().argmax(axis=1)
            plain.step(moves[0])
            if games.step(moves)[3].all() and plain.terminations[mover]:
                assert games.action_masks(final=True).all()
                endings += 1
    assert endings


def test_an_instance_will_do():
    with sn.make_turn_based(Looped(3)) as games:
        assert games.num_copies == 3 and check_moves(games, toy, 12)["games"]


def test_it_resumes():
    def make():
        games = sn.make_turn_based(Looped, 3, env_kwargs={"masks": "result"}, resumable=True)
        return games.view(["p0", "p2"], sn.RandomPolicy())

    assert assert_resumes(make, (0, 5), 10)


@pytest.mark.parametrize("resumable", [False, True])
def test_a_restart_cuts_the_games_short_or_replays_them(tmp_path, resumable):
    (flag := tmp_path / "fail").touch()
    rules = {"end": 0, "leave": 0, "limit": 6}
    source = partial(Looped, fault=(flag, 3, "raise"), **rules)
    with sn.make_turn_based(source, 2, on_failure="restart", resumable=resumable) as games:
        games.reset(seed=0)
        ends = [games.step(games.action_masks().argmax(axis=1))[3].all() for _ in range(6)]
        assert not flag.exists() and ends.index(True) == (5 if resumable else 2)
        assert check_moves(games, partial(toy, **rules), 8)["games"]


@pytest.mark.parametrize("nobody", [False, True])
def test_without_last_observations_only_the_player_to_move_has_one(nobody):
    def spoil(result):
        over = result.terminated.all(axis=1)
        return result._replace(to_move=np.where(over & nobody, -1, result.to_move))

    source = partial(Unseen, masks="result", players=2, end=1, spoil=spoil)
    with sn.make_turn_based(source, 16) as games:
        games.reset(seed=0)
        movers = games.to_move
        last, _, terminated, _, _ = games.step(games.action_masks().argmax(axis=1))
        named = np.array([int(game.agent_selection[1]) for game in games.get_attr("games")[0]])
        seen = last.any(axis=1)
        assert terminated.all() and 0 < (named == movers).sum() < 16
        assert (seen == (named == movers) & ~np.bool_(nobody)).all()
        assert (last[seen, 0] == movers[seen]).all() and (last[seen, 1] == 1).all()


def test_a_player_may_join_late():
    def spoil(result):
        moved = result.observations[:, 1] > 0
        return result._replace(
            in_game=np.stack([np.ones_like(moved), moved], axis=1), to_move=moved.astype(int)
        )

    source = partial(Looped, masks="result", players=2, end=0, leave=0, spoil=spoil)
    with sn.make_turn_based(source, 2) as games:
        games.reset(seed=0)
        assert games.to_move.tolist() == [0, 0]
        games.step([0, 0])
        assert games.to_move.tolist() == [1, 1] and games.episode_starts.all()


@pytest.mark.parametrize(
    ("field", "spoil", "words"),
    [
        ("to_move", lambda x: x + 3, "to_move as the index of a player who is in the game"),
        ("to_move", lambda x: x - 3, "to_move as the index of a player who is in the game"),
        ("to_move", lambda x: x / 2, "to_move as integers"),
        ("to_move", lambda x: x[:1], r"to_move as numbers of shape \(2,\)"),
        ("observations", lambda x: x[:, None], r"observations as float32 of shape \(2, 3\)"),
        ("rewards", lambda x: x[:, 0], r"rewards as numbers of shape \(2, 3\)"),
        ("rewards", lambda x: x + 1e60, "rewards that a float32 holds"),
        ("action_masks", lambda x: x * 2, "action masks of 3 zeros and ones"),
        ("action_masks", lambda x: x[:, None], r"action masks as numbers of shape \(2, 3\)"),
    ],
)
def test_a_result_that_does_not_fit_is_refused(field, spoil, words):
    def spoiled(result):
        return result._replace(**{field: spoil(getattr(result, field))})

    source = partial(Looped, masks="result", spoil=spoiled)
    with sn.make_turn_based(source, 2) as games, pytest.raises(ValueError, match=words):
        games.reset(seed=0)
        games.step([0, 0])


def test_an_observed_mask_that_is_not_zeros_and_ones_is_refused():
    def spoil(result):
        result.observations["action_mask"] *= 2
        return result

    with sn.make_turn_based(partial(Looped, spoil=spoil), 2) as games:
        games.reset(seed=0)
        with pytest.raises(ValueError, match="action masks of 3 zeros and ones"):
            games.action_masks()


class Scattered:
    """Its arrays are not laid out as the rows are, and cannot be written to."""

    possible_agents = ("a", "b")

    def __init__(self, num_copies):
        self.num_copies, self.moves = num_copies, np.zeros(num_copies, int)

    def observation_space(self, agent):
        grid, empty = (spaces.Box(0, 99, shape, np.int64) for shape in ((2, 3), (0,)))
        return spaces.Dict(grid=grid, empty=empty, count=spaces.Discrete(9, start=1))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def seen(self, copies):
        grid = np.asfortranarray(np.arange(6).reshape(2, 3) + 10 * copies[:, None, None])
        count = np.broadcast_to(self.moves[copies[0]] + 1, len(copies))
        return {"grid": grid, "empty": np.zeros((len(copies), 0), np.int64), "count": count}

    def reset(self, copies, seeds, options):
        self.moves[copies] = 0
        return sn.BatchedResult(self.seen(copies), to_move=self.moves[copies])

    def step(self, copies, actions):
        self.moves[copies] += 1
        rewards = np.zeros((len(copies), 2))
        return sn.BatchedResult(self.seen(copies), rewards, to_move=self.moves[copies] % 2)


@pytest.mark.parametrize("num_copies", [1, 3])
def test_observations_may_lie_anyhow_in_memory(num_copies):
    with sn.make_turn_based(Scattered, num_copies) as games:
        games.reset()
        seen = games.step([0] * num_copies)[0]
        assert_bytes(seen, Scattered(3).seen(np.arange(num_copies)) | {"count": seen["count"]})
        assert seen["count"].tolist() == [2] * num_copies
