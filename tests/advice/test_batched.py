"""Advice that works. Batched envs."""

from functools import partial

import numpy as np

import supersuit_next as sn
from supersuit_next import sb3
from tests.advice.helpers import DICT, Cases, then
from tests.shard.batched_toys import Stacked
from tests.toys import Toy

case = Cases()


class Lockstep(Stacked):
    lockstep = True


def spoiled(spoil, **toy):
    """A vector env of batched toys, whose results go through `spoil`."""
    return sn.make_vec(partial(Stacked, make=partial(Toy, **toy), spoil=lambda _, r: spoil(r)))


BATCHED = partial(sn.make_vec, Stacked, 2)
MASKS = np.ones((1, 3, 4), bool)
case(
    "Leave out copies= and per_copy=, or give single copies their values in the options",
    lambda: BATCHED().set_attr("level", [1, 2], per_copy=True),
    lambda: BATCHED().set_attr("level", 2),
    lambda: BATCHED().reset(options=[{"level": 1}, {"level": 2}]),
)
case(
    "Use step(), or step_async() and step_wait()",
    lambda: then(sn.make_vec(Lockstep), lambda e: e.send([0] * 3)),
    partial(sn.make_vec, Lockstep),
    lambda: then(sn.make_vec(Lockstep), lambda e: (e.step_async([0] * 3), e.step_wait())),
)
for make in (sn.make_vec, sn.make_teams, sb3.make_vec, sn.concat_vec_envs_v1):
    case(
        "factory must have a num_copies argument with no default",
        partial(make, lambda num_copies=2: Stacked(num_copies), 2),
        partial(make, lambda num_copies: Stacked(num_copies), 2),
    )
    case(
        "Pass the argument on",
        partial(make, lambda num_copies: Stacked(1), 2),
        partial(make, lambda num_copies: Stacked(num_copies), 2),
    )
    case("Pass its class", lambda make=make: make(Stacked(2), 3), partial(make, Stacked, 3))
case(
    "Expected a BatchedResult",
    partial(spoiled, tuple),
    partial(spoiled, lambda result: sn.BatchedResult(*result)),
)
case(
    "its masks as action_masks",
    partial(
        spoiled,
        lambda result: result._replace(observations={**result[0], "action_mask": MASKS}),
        observation_space=DICT,
    ),
    partial(spoiled, lambda result: result._replace(action_masks=MASKS), observation_space=DICT),
)
case(
    "has the keys ['y'], which its Dict space lacks",
    partial(
        spoiled,
        lambda result: result._replace(observations={**result[0], "y": MASKS}),
        observation_space=DICT,
    ),
    partial(spoiled, lambda result: result, observation_space=DICT),
)


test_the_advice_works = case.as_test()
