"""Advice that works. Evaluation."""

from functools import partial

from stable_baselines3.common.vec_env import VecFrameStack

import supersuit_next as sn
from supersuit_next import sb3, wrappers
from tests.advice.helpers import ONE, RANDOM, Cases, old
from tests.toys import Toy

case = Cases()

case(
    "such as teams=str",
    lambda: sn.evaluate(sn.make_vec(Toy), RANDOM, 2).outcomes,
    lambda: sn.evaluate(sn.make_vec(Toy), RANDOM, 2, teams=str).outcomes,
)
case(
    "Make one with make_vec",
    partial(sn.evaluate, ONE, RANDOM),
    lambda: sn.evaluate(sn.make_vec(ONE), RANDOM),
)
case(
    "evaluate what make_teams",
    lambda: sn.evaluate(sn.make_vec(Toy), {"agent": RANDOM}),
    lambda: sn.evaluate(sn.make_teams(Toy), {"agent": RANDOM}),
)
case(
    "Put one from sn.wrappers under the adapter",
    lambda: sn.evaluate(VecFrameStack(old(ONE, base_class="stable_baselines3"), 2), RANDOM),
    lambda: sn.evaluate(
        sb3.SB3VecEnv(wrappers.FrameStackObservation(old(ONE).vector_env, 2)), RANDOM
    ),
)


test_the_advice_works = case.as_test()
