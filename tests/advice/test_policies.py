"""Advice that works. Policies."""

from functools import partial

from gymnasium import spaces
from gymnasium.wrappers import vector as stock

import supersuit_next as sn
from supersuit_next import wrappers
from tests.advice.helpers import RANDOM, Cases, step
from tests.advice.test_turn_based import GAMES, seat_view
from tests.toys import Toy

case = Cases()


class Classifier:
    def predict(self, observations):
        return observations["action_mask"].argmax(axis=1)


class Doubled(stock.TransformAction):
    def __init__(self, env):
        super().__init__(env, lambda actions: actions // 2, single_action_space=spaces.Discrete(8))


class DoubledWithMasks(Doubled):
    def action_masks(self):
        return self.env.action_masks().repeat(2, axis=1)


POOL = sn.OpponentPool([RANDOM, Classifier().predict])
case("Begin with [sn.RandomPolicy()]", partial(sn.OpponentPool, []), partial(seat_view, POOL))
case(
    "Add each of its policies instead",
    lambda: sn.OpponentPool([POOL]),
    lambda: seat_view(sn.OpponentPool(POOL.policies)),
)
case("a RandomPolicy() or", partial(seat_view, sn.RandomPolicy), seat_view)
case(
    "pass the method itself: model.predict",
    partial(seat_view, Classifier()),
    partial(seat_view, Classifier().predict),
)
case(
    "an action_masks() of its own",
    lambda: sn.evaluate(Doubled(sn.make_vec(Toy)), RANDOM),
    lambda: sn.evaluate(DoubledWithMasks(sn.make_vec(Toy)), RANDOM),
)
case(
    "add ['player_2']",
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM}),
    lambda: sn.evaluate(GAMES(), {"player_1": RANDOM, "player_2": RANDOM}),
)
case(
    "Step and reset the env of all the teams, or make a view",
    lambda: wrappers.TeamsWrapper(sn.make_teams(Toy), wrappers.NormalizeReward).by_team["agent"],
    lambda: wrappers.NormalizeReward(sn.make_teams(Toy)),
    lambda: wrappers.NormalizeReward(sn.make_teams(Toy).view("agent")),
)


def resume(*changes):
    (saved := seat_view(POOL, resumable=True)).reset(seed=0)
    view = seat_view(pool := sn.OpponentPool([RANDOM]), resumable=True)
    for change in changes:
        change(view, pool)
    view.load_state_dict(saved.state_dict())
    step(view)


case(
    "with set_opponent or a pool's add",
    resume,
    partial(resume, lambda view, pool: view.set_opponent("player_1", POOL)),
    partial(resume, lambda view, pool: pool.add(Classifier().predict)),
)


test_the_advice_works = case.as_test()
