"""The games and their views equal a plain `agent_iter` loop, move for move."""

from functools import partial

import pytest
from hypothesis import given, settings, strategies as st
from pettingzoo.classic.chess import chess
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.go import go
from pettingzoo.classic.hanabi import hanabi
from pettingzoo.classic.rlcard_envs import leduc_holdem, texas_holdem, texas_holdem_no_limit
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe
from shimmy import OpenSpielCompatibilityV0

import supersuit_next as sn
from tests.vector.turn_based.games import Chaos, checked, under_wrappers
from tests.vector.turn_based.loop import check_moves, check_view, policy

MODES = ["NextStep", "SameStep", "Disabled"]


def always_seeded(env):
    """Shimmy draws fresh entropy at an unseeded reset, so count on from the last seed."""
    reset, seeds = env.reset, [0]

    def counting(seed=None, options=None):
        seeds[0] = seeds[0] + 100 if seed is None else seed
        reset(seed=seeds[0], options=options)

    env.reset = counting
    return env


class ClearsItsRewards(OpenSpielCompatibilityV0):
    """Shimmy's own env pays the last rewards again whenever a finished player is stepped out."""

    def step(self, action):
        if action is None:
            self._clear_rewards()
        super().step(action)


def seeded_hanabi():
    env = hanabi.env(players=3)
    always_seeded(env.unwrapped)
    return env


REAL = {
    "tictactoe": (partial(under_wrappers, tictactoe.raw_env), 25),
    "connect_four": (partial(under_wrappers, connect_four.raw_env), 45),
    "go": (partial(go.env, board_size=3), 60),
    "chess": (chess.env, 60),
    "leduc": (leduc_holdem.env, 25),
    "texas": (partial(texas_holdem.env, num_players=3), 25),
    "no_limit": (texas_holdem_no_limit.env, 25),
    "hanabi": (seeded_hanabi, 30),
    "rps": (partial(rps.env, max_cycles=4), 20),
}


@pytest.mark.filterwarnings("ignore:.*precision lowered")  # no-limit poker's own space
@pytest.mark.parametrize("direct", [None, False])
@pytest.mark.parametrize("name", REAL)
def test_classic_envs(name, direct):
    make, steps = REAL[name]
    slips = 0 if name == "rps" else 19  # an illegal move ends a game too
    with sn.make_turn_based(make, 3, autoreset_mode="SameStep", direct=direct) as games:
        seen = check_moves(games, make, steps, slips=slips)
        assert seen["games"] >= 3 and (seen["rewarded"] or name == "rps")  # equal players tie
        assert games.stepping.path == ("direct" if direct is None else "plain")
        seats = games.possible_agents
        view = games.view(seats, policy)
        assert check_view(view, make, seats, steps // 2, slips=slips)["games"] >= 2


def test_a_whole_game_of_chess():
    with sn.make_turn_based(chess.env, autoreset_mode="Disabled") as games:
        seen = check_moves(games, chess.env, 475)
        assert seen["games"] and not seen["truncated"]


@pytest.mark.parametrize(("name", "config"), [("pig", {"winscore": 10}), ("tic_tac_toe", None)])
def test_openspiel_games(name, config):
    def make():
        return always_seeded(OpenSpielCompatibilityV0(game_name=name, config=config))

    def mended():
        return always_seeded(ClearsItsRewards(game_name=name, config=config))

    with sn.make_turn_based(make, 3) as games:
        assert check_moves(games, mended, 25)["rewarded"]
        assert check_view(games.view("player_1", policy), mended, ["player_1"], 20)["losses"]


@settings(max_examples=30)
@given(
    players=st.integers(1, 5),
    limit=st.integers(1, 12),
    leave=st.sampled_from([0, 0.1, 0.4]),
    masks=st.sampled_from(["observation", "info", "method"]),
    deads_first=st.booleans(),
    wrapped=st.booleans(),
    mode=st.sampled_from(MODES),
    seed=st.integers(0, 1000),
    data=st.data(),
)
def test_toy_games(wrapped, mode, seed, data, **rules):
    wrapped = wrapped and rules["masks"] != "method"
    make, slips = partial(checked if wrapped else Chaos, **rules), 11 * wrapped
    with sn.make_turn_based(make, 3, autoreset_mode=mode, check=True) as games:
        assert check_moves(games, make, 25, seed, slips)["games"]
        seats = data.draw(st.lists(st.sampled_from(games.possible_agents), min_size=1, max_size=3))
        opponents = dict.fromkeys(games.possible_agents, policy)
        assert check_view(games.view(seats, opponents), make, seats, 15, seed, slips)["games"]


@pytest.mark.parametrize("mode", MODES)
def test_every_backend_and_mode(backend, mode):
    make = partial(Chaos, players=4, masks="info")
    with sn.make_turn_based(make, 5, autoreset_mode=mode, **backend) as games:
        seen = check_moves(games, make, 40)
        assert all(seen[key] for key in ("early exits", "twice running", "truncated")), seen
        seen = check_view(games.view(["p0", "p3"], policy), make, ["p0", "p3"], 30)
        assert all(seen[key] for key in ("unplayed", "left_early", "truncated", "blinds")), seen


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: sn.frame_stack_v2(sn.dtype_v0(env, "float64"), 3),
        lambda env: sn.clip_reward_v0(env, -0.25, 0.25),
        lambda env: sn.frame_skip_v0(env, 2),
    ],
)
def test_our_preprocessing_wrappers(wrap):
    def make():
        return wrap(checked(masks="info", leave=0, blinds=0))

    with sn.make_turn_based(make, 3) as games:
        assert check_moves(games, make, 30)["rewarded"]
        assert check_view(games.view("p1", policy), make, ["p1"], 20)["games"]
