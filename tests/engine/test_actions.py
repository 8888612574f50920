"""Which actions are taken, which are refused, and what the env gets."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import assert_same
from tests.variants import Hoarding

DISCRETE, BOX = spaces.Discrete(4), spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(move=DISCRETE, aim=spaces.Tuple([BOX, spaces.Text(3)]))


def started(space, **kwargs):
    envs = sn.make_vec(partial(Hoarding, "ab", 9, action_space=space, **kwargs), 2)
    envs.reset(seed=0)
    return envs


def received(envs):
    return [action for hoard in envs.get_attr("hoard") for action in hoard[-1].values()]


@pytest.mark.parametrize(
    "actions",
    [
        [0, 1, 2, 3],
        (0, 1, 2, 3),
        np.arange(4, dtype=np.int32),
        np.arange(4, dtype=np.uint8),
        np.arange(4.0),
        np.arange(4).reshape(4, 1),
        np.arange(4).repeat(2)[::2],
        np.arange(4).astype(object),
    ],
)
def test_discrete_actions_in_any_form(actions):
    envs = started(DISCRETE)
    envs.step(actions)
    assert received(envs) == [0, 1, 2, 3]
    assert {type(action) for action in received(envs)} == {np.int64}


def test_torch_tensors():
    import torch

    discrete, box = started(DISCRETE), started(BOX)
    discrete.step(torch.arange(4))
    box.step(torch.full((4, 2), 0.5, dtype=torch.float64, requires_grad=True))
    assert received(discrete) == [0, 1, 2, 3]
    assert_same(received(box), [np.full(2, 0.5)] * 4)


def test_box_actions_arrive_unclipped_and_are_never_overwritten(backend):
    with sn.make_vec(partial(Hoarding, "a", 9, action_space=BOX), 2, **backend) as envs:
        envs.reset(seed=0)
        actions = np.full((2, 2), 5.0)
        for _ in range(3):
            envs.step_async(actions)
            actions += 1
            envs.step_wait()
        kept = [step["a"] for step in envs.get_attr("hoard")[1]]
    assert [action.tolist() for action in kept] == [[5, 5], [6, 6], [7, 7]]
    assert kept[0].dtype == np.float32


@pytest.mark.parametrize(
    ("space", "actions", "message"),
    [
        (DISCRETE, [0, 1, 4, 0], r"row 2 \(copy 1, agent 'a'\) is 4.*Discrete\(4\)"),
        (DISCRETE, np.array([0, 1, 0, -1]), "copy 1, agent 'b'.* is -1"),
        (DISCRETE, [0, 1.5, 0, 0], "is 1.5"),
        (DISCRETE, [0, np.nan, 0, 0], "is nan"),
        (DISCRETE, [0, None, 0, 0], "is None"),
        (DISCRETE, np.array([0, 2**64 - 1, 0, 0], np.uint64), "copy 0, agent 'b'"),
        (DISCRETE, ["0", "1", "2", "3"], "is '0'"),
        (DISCRETE, [0] * 5, r"shape \(4,\).*shape \(5,\)"),
        (DISCRETE, [0] * 3, r"shape \(4,\).*shape \(3,\)"),
        (DISCRETE, [0], r"shape \(4,\)"),
        (DISCRETE, 0, r"shape \(4,\)"),
        (DISCRETE, np.zeros((2, 2), int), r"shape \(4,\)"),
        (DISCRETE, {"a": 0, "b": 0}, "an array, list or CPU tensor"),
        (spaces.Discrete(4, start=1), [1, 1, 0, 1], "is 0"),
        (spaces.Discrete(4, dtype=np.uint8), [0, 257, 0, 0], "is 257"),
        (spaces.MultiDiscrete([2, 3]), [[1, 2], [2, 1], [0, 0], [0, 0]], "row 1"),
        (spaces.MultiBinary(1), [[0], [1], [2], [0]], "row 2"),
        (BOX, [[0, 0], [0, 0], [0, 0], [0, np.nan]], "row 3"),
        (BOX, np.full((4, 2), 1e300), "row 0"),
        (BOX, np.zeros(2), r"shape \(4, 2\)"),
        (BOX, np.zeros((4, 1)), r"shape \(4, 2\)"),
        (BOX, [[0, 0], [0], [0, 0], [0, 0]], "row 1"),
        (NESTED, {"move": [0] * 4}, "a dict with a batch under"),
        (NESTED, {"move": [0] * 4, "aim": (np.zeros((4, 2)),)}, "a tuple of 2"),
        (NESTED, {"move": [0] * 4, "aim": (np.zeros((4, 2)), "abcd")}, "a tuple of 4"),
        (NESTED, {"move": [0] * 4, "aim": (np.zeros((4, 2)), ["a", "b", "c", "long"])}, "row 3"),
    ],
)
def test_refused_actions_step_nothing(space, actions, message):
    envs = started(space)
    with pytest.raises((ValueError, TypeError), match=message) as refusal:
        envs.step(actions)
    assert isinstance(refusal.value, sn.VecEnvError)
    assert envs.get_attr("steps") == (0, 0)
    envs.step(envs.action_space.sample())
    assert envs.get_attr("steps") == (1, 1)


@pytest.mark.parametrize(
    ("space", "good", "junk"),
    [(DISCRETE, 1, -1), (DISCRETE, 1, np.nan), (DISCRETE, 1, None), (BOX, [0, 1], [np.nan] * 2)],
)
def test_actions_in_padding_rows_are_never_judged(space, good, junk):
    envs = started(space, lives={"b": (5, None)})
    envs.step([good, junk, good, junk])
    assert_same(received(envs), [np.array(good)] * 2)


def test_nan_reaches_a_wrapper_that_is_there_to_replace_it():
    plain = partial(Hoarding, "a", action_space=BOX)
    envs, mixed = (sn.make_vec([lambda: sn.nan_zeros_v0(plain()), *more]) for more in ([], [plain]))
    envs.reset(), mixed.reset()
    with pytest.warns(UserWarning, match="NaN"):
        envs.step([[np.nan, 1]])
    assert_same(received(envs), [np.zeros(2)])
    with pytest.raises(ValueError, match="row 1"):
        mixed.step([[0, 0], [np.nan, 1]])


def test_calls_out_of_order_say_what_to_do(backend):
    with sn.make_vec(partial(Hoarding, "a"), 2, **backend) as envs:
        with pytest.raises(sn.VecEnvError, match=r"reset\(\)"):
            envs.step([0, 0])
        envs.reset()
        with pytest.raises(sn.VecEnvError, match="step_async"):
            envs.step_wait()
        envs.step_async([0, 0])
        for call in (partial(envs.step, [0, 0]), partial(envs.get_attr, "t")):
            with pytest.raises(sn.VecEnvError, match="step_wait"):
                call()
        envs.step_wait()
        assert envs.get_attr("steps") == (1, 1)
