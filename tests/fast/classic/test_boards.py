"""Batched connect four and tictactoe give the plain path's bytes, whatever is done to a copy."""

import gc
import logging
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pettingzoo.classic import connect_four_v3
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import board, tictactoe
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import supersuit_next as sn
from supersuit_next._fast.classic.connect_four import ConnectFour
from supersuit_next._fast.classic.tictactoe import TicTacToe
from tests.reference import MODES, assert_bytes
from tests.resume.runs import assert_resumes
from tests.vector.turn_based.games import under_wrappers
from tests.vector.turn_based.loop import check_moves, check_view, policy

GAMES = pytest.mark.parametrize(
    "game", [connect_four, tictactoe], ids=["connect_four", "tictactoe"]
)
# A game of connect four that fills the board with no line.
DRAW = [*map(int, "013145535232334326026454442011650615166020")]


class Pair:
    """Default games beside some on the plain path. Each call is held equal on the two.

    Attributes:
        endings: How many games were won, drawn and lost by an illegal move.
    """

    def __init__(self, source, copies=3, seed=0, **options):
        self.ours = sn.make_turn_based(source, copies, **options)
        options.pop("num_workers", None), options.pop("backend", None)
        self.plain = sn.make_turn_based(source, copies, direct=False, **options)
        self.rng, self.endings = np.random.default_rng(seed), Counter()
        self.both(lambda games: games.reset(seed=seed))

    def both(self, do):
        assert_bytes(do(self.ours), expected := do(self.plain))
        return expected

    def step(self, actions):
        _, rewards, ended, illegal, _ = self.both(lambda games: games.step(actions))
        self.both(lambda games: (games.to_move, games.episode_starts, games.action_masks()))
        paid = rewards.any(axis=1)
        self.endings.update(
            wins=(paid > illegal).sum(), draws=(ended > paid).sum(), illegal=illegal.sum()
        )
        if self.plain.autoreset_mode.value == "Disabled" and ended.any():
            self.both(lambda games: games.reset(options={"reset_mask": ended}))

    def play(self, steps=10, slips=0.0):
        for _ in range(steps):
            masks = self.plain.action_masks()
            masks ^= self.rng.random((len(masks), 1)) < slips
            self.step((masks * (1 + self.rng.random(masks.shape))).argmax(axis=1))
        return self.ours.stepping


@GAMES
def test_whole_games_equal_the_plain_path(game):
    endings = Counter()

    @settings(max_examples=6)
    @given(st.integers(0, 2**32), st.sampled_from(MODES), st.booleans())
    def check(seed, mode, agent_id):
        pair = Pair(game, 8, seed, autoreset_mode=mode, agent_id=agent_id)
        assert pair.play(50, slips=0.1).path == "batched"
        endings.update(pair.endings)

    check()
    assert endings["wins"] > 20 and endings["illegal"] > 5, endings
    assert endings["draws"] or game is connect_four  # which random play seldom fills


def test_a_draw_in_connect_four_and_its_mirror_image():
    pair = Pair(connect_four, 2)
    for column in DRAW:
        pair.step([column, 6 - column])
    assert +pair.endings == {"draws": 2}


@pytest.mark.parametrize(
    ("game", "kind", "lines"), [(connect_four, ConnectFour, 69), (tictactoe, TicTacToe, 8)]
)
def test_just_the_envs_own_lines_win(game, kind, lines):
    """Evenly spaced cells make every line, and also those that run off an edge of the board."""
    games, raw, size = kind(1), game.raw_env(), np.prod(kind.SHAPE)
    raw.reset()
    found = 0
    for stride in range(1, kind.SHAPE[1] + 3):
        for first in range(size - (kind.LINE - 1) * stride):
            run = range(first, size, stride)[: kind.LINE]
            games.show(raw, [int(cell in run) for cell in range(size)])
            wins = raw.check_for_winner() if game is connect_four else raw.board.game_status() == 0
            assert ("already decided" in (games.load(0, raw) or "")) == wins
            found += wins
    assert found == lines


def test_every_backend_equals_a_plain_loop(backend):
    with sn.make_turn_based("classic/connect_four-v3", 5, **backend) as games:
        assert check_moves(games, connect_four.env, 45, slips=19)["games"] >= 5
        seats = games.possible_agents
        assert check_view(games.view(seats, policy), connect_four.env, seats, 20)["losses"]
        assert games.stepping.path == "batched"


def test_an_illegal_move_is_logged_as_the_env_logs_it(caplog):
    with sn.make_turn_based(tictactoe, 2) as games, caplog.at_level(logging.WARNING):
        games.reset()
        games.step([0, 0])
        assert not caplog.text
        assert games.step([0, 1])[1].tolist() == [[0, -1], [0, 0]]
        assert "Illegal move made" in caplog.text and games.stepping.path == "batched"


@pytest.mark.parametrize(
    "source",
    [connect_four_v3, connect_four.env, "classic/connect_four-v3", connect_four.env()],
    ids=["module", "function", "id", "instance"],
)
def test_the_copies_share_one_instance(source):
    def count():
        return sum(type(each) is connect_four.raw_env for each in gc.get_objects())

    before = count()
    with sn.make_turn_based(source, 50) as games:
        games.reset()
        assert games.stepping.path == "batched" and count() <= before + 1


@pytest.mark.parametrize(
    ("game", "size", "sizes"),
    [(connect_four, "screen_scaling", [1, 2]), (tictactoe, "screen_height", [60, 90])],
)
def test_rendering(game, size, sizes):
    """A frame is that of a new instance which has played the copy's game."""
    arguments = {"render_mode": "rgb_array", size: sizes[0]}
    with sn.make_turn_based(game, 2, env_kwargs=arguments) as games:
        games.set_attr(size, sizes, per_copy=True)
        for moves in ([0, 1], [2, 3], [4, 5]), ([6, 0],):
            games.reset()
            envs = [game.env(**arguments | {size: each}) for each in sizes]
            for env in envs:
                env.reset()
            for actions in moves:
                games.step(actions)
                for env, action in zip(envs, actions, strict=True):
                    env.step(action)
            assert_bytes(games.render(), [env.render() for env in envs])
        assert games.stepping.path == "batched"


@GAMES
def test_a_copy_shows_what_its_instance_would(game):
    def attributes(games):
        names = "agents agent_selection rewards _cumulative_rewards terminations truncations infos"
        boards = [getattr(each, "squares", each) for each in games.get_attr("board")]
        return boards, [games.get_attr(name) for name in names.split()]

    pair = Pair(game, 4)
    for _ in range(12):
        assert pair.play(4, slips=0.2).path == "batched"
        pair.both(attributes)
    assert pair.endings["wins"] and pair.endings["illegal"]


@GAMES
def test_a_game_moves_to_an_instance_and_back_at_any_moment(game):
    pair, paths = Pair(game, 5, autoreset_mode="NextStep"), Counter()
    for step in range(60):
        pair.both(
            lambda games, c=step % 5: games.call("observe", games.possible_agents[0], copies=c)
        )
        paths.update(pair.play(1, slips=0.1).by_copy)
    assert paths["batched"] and pair.endings["wins"] and pair.endings["illegal"]
    pair.ours.call("action_space", pair.ours.possible_agents[0])
    assert "a call has reached into it" in pair.ours.stepping.reason


@pytest.mark.parametrize(
    "source", [connect_four, lambda: connect_four.env()], ids=["shared", "own"]
)
def test_edits_count(source):
    pair = Pair(source)
    full, floating = [0] * 42, [0] * 42
    full[1::7], full[38], floating[17] = [1, 2, 2, 1, 1, 2], 2, 1
    pair.both(lambda games: games.set_attr("board", full, copies=0))
    pair.step([3, 3, 3])
    assert pair.ours.stepping.path == "batched"
    pair.both(lambda games: games.set_attr("board", floating, copies=2))
    pair.step([1, 1, 1])
    assert +pair.endings == {"illegal": 1}
    assert "a stone above an empty cell" in pair.ours.stepping.reason
    pair.both(lambda games: games.set_attr("board", [0] * 42, copies=2))

    pair.both(lambda games: games.set_attr("board", [0] * 38 + [2] * 4, copies=1))
    pair.step([0, 0, 0])
    assert "already decided" in pair.ours.stepping.reason
    pair.step([0, 0, 0])
    assert pair.endings["wins"] == 1

    kept = {games: games.get_attr("unwrapped", 2)[0] for games in (pair.ours, pair.plain)}
    assert pair.play(2).by_copy == ("batched", "batched", "direct")
    pair.both(lambda games: kept.pop(games).rewards.update(player_0=0))
    assert pair.play(40).path == "batched"


def test_a_patch_or_a_changed_constant_counts_at_once(monkeypatch):
    pair = Pair(tictactoe)
    pair.play(2)
    with monkeypatch.context() as patch:
        patch.setattr(board.Board, "winning_combinations", [(0, 1, 5), (2, 3, 4), (1, 6, 8)])
        assert pair.play(20).reason == "its winning_combinations were changed"
    assert pair.play(2).path == "batched"
    monkeypatch.setattr(board.Board, "game_status", lambda _: 1)
    assert pair.play(3).reason == "Board.game_status has been patched"


def edited(edit):
    env = tictactoe.env()
    edit(env.unwrapped)
    return env


class Misere(tictactoe.raw_env):
    pass


@pytest.mark.parametrize(
    ("make", "path", "reason"),
    [
        (partial(under_wrappers, tictactoe.raw_env), "direct", "its illegal_reward is not -1"),
        (lambda: under_wrappers(Misere, -1), "direct", "Misere is not a verified env"),
        (tictactoe.raw_env, "plain", "it has no TerminateIllegalWrapper"),
        (lambda: sn.clip_reward_v0(tictactoe.env(), 0, 1), "direct", "it is wrapped in"),
        (
            partial(edited, lambda raw: setattr(raw.board, "game_status", lambda: 0)),
            "direct",
            "`game_status` has been replaced",
        ),
        (
            partial(edited, lambda raw: setattr(raw, "possible_agents", raw.agents[::-1])),
            "direct",
            "its players or their spaces were changed",
        ),
    ],
)
def test_what_cannot_be_matched_is_stepped_as_an_instance(make, path, reason):
    stepping = Pair(make, 2).play()
    assert stepping.path == path and reason in stepping.reason


def test_human_rendering_stays_on_direct_drive():
    with sn.make_turn_based(connect_four, env_kwargs={"render_mode": "human"}) as games:
        assert games.stepping[:2] == ("direct", 'render_mode="human" draws every move')


def test_a_parallel_form_is_not_batched():
    with sn.make_vec(lambda: turn_based_aec_to_parallel(tictactoe.env()), 2) as envs:
        envs.reset()
        assert envs.stepping[:2] == ("plain", None)


@pytest.mark.parametrize("saved_by", [None, False])
def test_a_state_from_either_path_loads_on_the_other(saved_by):
    def make(direct):
        games = sn.make_turn_based(tictactoe, 3, resumable=True, direct=direct)
        return games.view(games.possible_agents, sn.RandomPolicy())

    loaded_by = None if saved_by is False else False
    assert assert_resumes(partial(make, saved_by), (3, 6), 9, partial(make, loaded_by))
