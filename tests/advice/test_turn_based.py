"""Advice that works. Turn-based games."""

import copy
from functools import partial

import pytest
from pettingzoo.classic import rps_v2, tictactoe_v3

import supersuit_next as sn
from supersuit_next import sb3, wrappers
from tests.advice.helpers import (
    RANDOM,
    Cases,
    step,
    then,
)
from tests.shard.batched_toys import Stacked
from tests.toys import Toy
from tests.vector.turn_based import games
from tests.vector.turn_based.batched_games import Looped, Unseen

case = Cases()

for make in (
    sn.make_vec,
    sn.pettingzoo_env_to_vec_env_v1,
    partial(sn.concat_vec_envs_v1, num_vec_envs=2),
):
    case(
        "Use make_turn_based, or the env's parallel_env()",
        lambda make=make: make(rps_v2.env()),
        lambda: sn.make_turn_based(rps_v2.env()),
        lambda make=make: make(rps_v2.parallel_env()),
    )
GAMES = partial(sn.make_turn_based, tictactoe_v3)
case("use make_turn_based", partial(sn.make_vec, tictactoe_v3), GAMES)
case("use make_vec", partial(sn.make_turn_based, Toy), partial(sn.make_vec, Toy))
case(
    "such as RandomPolicy()",
    lambda: GAMES().view("player_1"),
    lambda: GAMES().view("player_1", opponents=sn.RandomPolicy()),
    lambda: GAMES().view("player_1", opponents={"player_2": sn.RandomPolicy()}),
)
UNEQUAL_SEATS = partial(sn.make_turn_based, partial(games.Chaos, unequal=True))
case("Pass pad=True to pad them to a common space.", UNEQUAL_SEATS, lambda: UNEQUAL_SEATS(pad=True))
case("Use make_turn_based", partial(sn.make_teams, tictactoe_v3.env), GAMES)


def seat_view(opponent=RANDOM, **options):
    return GAMES(**options).view("player_2", opponent)


for clone in (lambda: copy.copy(GAMES()), lambda: sn.concat_vec_envs(seat_view(), 2)):
    case("Call make_turn_based again", clone, partial(GAMES, 2))
case(
    "or a view of a team or seat",
    lambda: wrappers.NormalizeReward(GAMES()),
    lambda: wrappers.NormalizeReward(seat_view()),
)
case(
    "for turn-based games view(seat, opponents)",
    lambda: sb3.SB3VecEnv(GAMES(autoreset_mode="SameStep")),
    lambda: sb3.SB3VecEnv(seat_view(autoreset_mode="SameStep")),
)
case(
    "or make_turn_based gives",
    lambda: sn.evaluate(seat_view(), {"player_1": RANDOM, "player_2": RANDOM}),
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM, "player_2": RANDOM}),
)
case(
    "Choose one of ['player_1']",
    lambda: seat_view().set_opponent("player_2", RANDOM),
    lambda: seat_view().set_opponent("player_1", RANDOM),
)


def after_a_move_of_the_games(*steps):
    view = (envs := GAMES()).view("player_2", RANDOM)
    then(view, lambda _: step(envs), *steps)


def after_a_failed_opponent(*steps):
    def fail(view):
        view.set_opponent("player_1", lambda observations: None)
        with pytest.raises(sn.VecEnvError, match="got None"):
            step(view)
        view.set_opponent("player_1", RANDOM)

    then(seat_view(), fail, *steps)


for after in (after_a_move_of_the_games, after_a_failed_opponent):
    case("Call its reset()", partial(after, step), partial(after, lambda view: view.reset(), step))
case(
    "The games cannot go on: call reset()",
    lambda: seat_view(lambda observations: None),
    partial(after_a_failed_opponent, lambda view: view.reset(), step),
)


def waiting(seat="p1", max_wait=20, **rules):
    return sn.make_turn_based(partial(games.Opening, **rules)).view(seat, RANDOM, max_wait=max_wait)


case(
    "a seat that gets to move, or with a higher max_wait",
    partial(waiting, opening=30),
    partial(waiting, "p0", opening=30),
    partial(waiting, max_wait=99, opening=30),
)


def after_leaving(limit):
    """The learner makes one move and is out, while the others play on."""
    return sn.make_turn_based(partial(games.Retires, limit=limit)).view("p0", RANDOM, max_wait=20)


case("give it a time limit", partial(after_leaving, None), partial(after_leaving, 9))
case(
    "Set positions up in the env's reset(), through its options",
    lambda: then(GAMES(), lambda envs: envs.set_attr("agent_selection", "player_2"), step),
    lambda: then(sn.make_turn_based(games.Chaos), lambda e: e.reset(options={"board": 7}), step),
)
# Each of these envs is Chaos, less what the advice asks for.
for words, broken in {
    "Make step() call self._was_dead_step(action)": partial(games.Lingers, end=1),
    "Make reset() begin a game that has a move": partial(games.Stillborn, blinds=0),
    "Select a player who is in the game": games.SelectsAStranger,
    "Keep it listed until its step(None)": partial(games.VanishesUnseen, limit=1, end=0, leave=0),
    "zeroes the mover's _cumulative_rewards": partial(games.Stale, end=0, leave=0, limit=99),
}.items():
    rules = getattr(broken, "keywords", {})
    case(words, *(partial(sn.make_turn_based, e) for e in (broken, partial(games.Chaos, **rules))))
case(
    "reward_lambda_v0(env, lambda r: r)",
    partial(sn.make_turn_based, partial(games.NeverAccumulates, end=0, leave=0, limit=99)),
    lambda: sn.make_turn_based(sn.reward_lambda_v0(games.NeverAccumulates(), lambda r: r)),
)


class Lockstep(Looped):
    lockstep = True


def batched(kind, **rules):
    return partial(sn.make_turn_based, kind, 2, env_kwargs=rules)


case(
    "so it is a turn-based game. Use make_turn_based", partial(sn.make_vec, Looped), batched(Looped)
)
case("all act at once, use make_vec", batched(Stacked), partial(sn.make_vec, Stacked))
case("Have step() leave the other copies as they were", batched(Lockstep), batched(Looped))
case("Pad them in the env", batched(Looped, unequal=True), batched(Looped))
case(
    "a method last_observations(copies)", batched(Unseen, limit=1, end=0), batched(Looped, limit=1)
)

test_the_advice_works = case.as_test()
case(
    "BatchedEnv must have a num_copies argument with no default",
    batched(lambda num_copies=2: Looped(num_copies)),
    batched(lambda num_copies: Looped(num_copies)),
)
