"""Advice that works. Options, and calls on a vector env."""

from functools import partial

import numpy as np

import supersuit_next as sn
from supersuit_next import sb3
from tests.advice.helpers import Cases, old, step, then
from tests.compat.script_envs import ObservesTheLiving, Short
from tests.shard.test_silent_faults import Altered
from tests.toys import Toy

case = Cases()

case("Leave `direct` at None", partial(sn.make_vec, Toy, direct=True), partial(sn.make_vec, Toy))
case(
    "with with_state=True",
    lambda: then(sn.make_vec(Toy), lambda envs: envs.state()),
    lambda: then(sn.make_vec(Toy, with_state=True), lambda envs: envs.state()),
)


def paying(**rewards):
    return sn.make_vec(lambda: Altered(lambda seen, _, *rest: (seen, rewards, *rest), "ab"))


case("Correct its name", partial(paying, a=1, b=0, B=1), partial(paying, a=1, b=1))
case(
    "give every agent in the game a reward of its own",
    partial(paying, a=1, total=1),
    partial(paying, a=1, b=0, total=1),
)
case(
    "and a last one for each that is truncated",
    partial(sn.make_vec, ObservesTheLiving),
    partial(sn.make_vec, Short),
)
for make in (partial(sn.make_vec, Toy, 2), lambda: old(Toy()), partial(sb3.make_vec, Toy, 2)):

    def one_action(make=make):
        (envs := make()).reset()
        envs.step(np.array([0]))

    case("as batch_space(one row's space, num_envs).sample() does", one_action, make)


def mistake(words, wrong, *rights, before=(), **options):
    """A case in which a call on a vector env that has been reset is replaced by another."""
    calls = [
        lambda call=call: then(sn.make_vec(Toy, 2, **options), *before, call)
        for call in (wrong, *rights)
    ]
    case(words, *calls)


ROWS = np.arange(6) < 3
mistake("Use the vector env's reset()", lambda e: e.call("reset"), lambda e: e.reset())
mistake("Use set_attr", lambda e: e.call("length", 3), lambda e: e.set_attr("length", 3))
mistake(
    "Did you mean one of ['length'", lambda e: e.get_attr("lenght"), lambda e: e.get_attr("length")
)
mistake(
    "Call step_async() first",
    lambda e: e.step_wait(),
    lambda e: (e.step_async([0] * 6), e.step_wait()),
)
mistake(
    "Call step_wait() first",
    step,
    lambda e: (e.step_wait(), step(e)),
    before=[lambda e: e.step_async([0] * 6)],
)
mistake(
    "Call send() first",
    lambda e: e.recv(3),
    lambda e: e.recv(2),
    before=[lambda e: e.send([0] * 6)],
)
mistake(
    "Call recv() until", step, lambda e: (e.recv(2), step(e)), before=[lambda e: e.send([0] * 6)]
)
mistake(
    "Pass the rows that recv returned",
    lambda e: e.send([0], [0]),
    lambda e: (e.send([0] * 6), e.send([0] * 3, e.recv(1).rows)),
)
mistake(
    'Call reset(), or reset(options={"reset_mask": rows})',
    step,
    lambda e: (e.reset(), step(e)),
    lambda e: (e.reset(options={"reset_mask": ROWS}), step(e)),
    before=[step] * 5,
    autoreset_mode="Disabled",
)
mistake(
    "reset them in separate calls",
    lambda e: e.reset(options=[{"reset_mask": ROWS}, {}]),
    lambda e: [e.reset(options={"reset_mask": r, "level": i}) for i, r in enumerate((ROWS, ~ROWS))],
)
mistake(
    "Select all or none of them",
    lambda e: e.reset(options={"reset_mask": np.arange(6) < 1}),
    lambda e: e.reset(options={"reset_mask": ROWS}),
)
mistake("or a single int", lambda e: e.reset(seed=[0] * 6), lambda e: e.reset(seed=[0] * 2))
mistake("or a single dict", lambda e: e.reset(options=[{}] * 6), lambda e: e.reset(options={}))
case("Call reset()", lambda: step(sn.make_vec(Toy)), partial(sn.make_vec, Toy))


test_the_advice_works = case.as_test()
