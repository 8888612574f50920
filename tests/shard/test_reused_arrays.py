"""Nothing is read from an env's arrays once another call may have changed them."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import MODES, compare
from tests.toys import Toy

FRAME = spaces.Box(0, 255, (40, 40, 3), np.uint8)


class Scribbling(Toy):
    """`state` and `render` draw on the arrays that it last returned."""

    def __init__(self, space):
        self.spare = np.zeros(2)
        super().__init__(2, (2, 4), "random", space, info=self.note, reuse=True)

    def note(self, env, agent):
        self.spare[:] = self.t, self.score
        return {"spare": self.spare}

    def scribble(self):
        for kept in (self.spare, *self._kept.values()):
            if isinstance(kept, np.ndarray):
                kept[...] = 1

    def state(self):
        self.scribble()
        return super().state()

    def render(self):
        self.scribble()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("space", [FRAME, spaces.Box(0, 1, (2,))], ids=["large", "small"])
def test_rows_are_copied_before_the_state_is_asked_for(mode, space):
    factory = partial(Scribbling, space)
    envs = sn.make_vec(factory, 3, autoreset_mode=mode, with_state=True)
    assert all(game.games > 1 for game in compare(envs, factory, 15))


@pytest.mark.parametrize("mode", MODES)
def test_a_partial_reset_repeats_what_the_other_rows_showed(backend, mode):
    with sn.make_vec(partial(Scribbling, FRAME), 2, autoreset_mode=mode, **backend) as envs:
        envs.reset(seed=0)
        given = envs.step([0] * 4)[0]
        expected = given[2:].copy()
        given[:] = 0
        envs.render()
        after, _ = envs.reset(options={"reset_mask": envs.row_copies == 0})
    assert expected.std() > 1
    np.testing.assert_array_equal(after[2:], expected)


class Overlong(Toy):
    def __init__(self, space, value):
        super().__init__(observation_space=space)
        self.value, self.state_space = value, spaces.Tuple([spaces.Discrete(9)] * 2)

    def _observe(self, agents):
        return dict.fromkeys(agents, self.value)

    def state(self):
        return 1, 2, 3


PAIR = spaces.Tuple([spaces.Discrete(9)] * 2)
WIDE = spaces.Box(0, 2**62, (2,), np.int64)


@pytest.mark.parametrize(
    ("space", "value", "options", "message"),
    [
        (PAIR, (1, 2, 3), {}, "agent 'agent_0'.*should have 2 items, but has 3"),
        (PAIR, np.arange(3), {}, "should have 2 items, but has 3"),
        (spaces.Dict(x=PAIR), {"x": [1, 2, 3]}, {}, r"\['x'\] should have 2 items"),
        (PAIR, (1, 2), {"with_state": True}, "the state should have 2 items"),
        (WIDE, [2**53 + 1, 0.0], {}, "int64 cannot hold"),
    ],
)
def test_a_value_is_never_cut_or_rounded_to_fit(space, value, options, message):
    with pytest.raises(ValueError, match=message):
        sn.make_vec(partial(Overlong, space, value), **options).reset()


def test_large_integers_stay_whole_or_are_refused():
    envs = sn.make_vec(partial(Overlong, WIDE, [2**53 + 1, 0]))
    assert envs.reset()[0][0].tolist() == [2**53 + 1, 0]
    envs = sn.make_vec(partial(Toy, 1, action_space=WIDE))
    envs.reset()
    with pytest.raises(ValueError, match="No copy was stepped"):
        envs.step([[2**53 + 1, 0.0]])
    envs.step([[2**53 + 1, 0]])
    assert envs.get_attr("last_actions")[0]["agent_0"].tolist() == [2**53 + 1, 0]


def test_undeclared_keys_are_refused(backend):
    factory = partial(Overlong, spaces.Dict(x=spaces.Discrete(9)), {"x": 1, "y": 2})
    with sn.make_vec(factory, 2, **backend) as envs, pytest.raises(ValueError, match=r"\['y'\]"):
        envs.reset()
