"""Every Gymnasium space works, for observations and for actions."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

import supersuit_next as sn
from tests.reference import MODES, compare
from tests.toys import Toy
from tests.variants import Hoarding

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (0,), (30, 30)])
DTYPES = st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64])
STARTS = st.integers(-3, 3)
FIXED = st.one_of(
    st.builds(
        lambda low, shape, dtype: spaces.Box(low, low + 2, shape, dtype), STARTS, SHAPES, DTYPES
    ),
    st.builds(spaces.Box, st.just(0), st.just(1), SHAPES, st.sampled_from([np.bool_, np.uint8])),
    st.builds(spaces.Discrete, st.sampled_from([1, 5, 10_000]), start=STARTS),
    st.builds(spaces.Discrete, st.just(4), dtype=st.sampled_from([np.int32, np.uint8])),
    st.builds(lambda start: spaces.MultiDiscrete([2, 3], start=[start, 0]), STARTS),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 4, (2, 3)])),
)
VARYING = [
    spaces.Text(5),
    spaces.Sequence(spaces.Discrete(3)),
    spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
    spaces.OneOf([spaces.Discrete(3, start=1), spaces.Box(0, 1, (2,))]),
]
SPACES = st.recursive(
    FIXED | st.sampled_from(VARYING),
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("zab"), inner, min_size=1))
    ),
    max_leaves=5,
)


def check(observation_space, action_space, mode, **backend):
    lives = {"agent_0": (0, 2), "agent_1": (1, None)}
    factory = partial(Toy, 3, 3, lives, observation_space, action_space)
    with sn.make_vec(factory, 2, autoreset_mode=mode, check=True, **backend) as envs:
        assert all(game.games >= 2 for game in compare(envs, factory, 8))
        assert envs.reset()[0] in envs.observation_space


@settings(max_examples=100)
@given(SPACES, SPACES, st.sampled_from(MODES))
def test_any_nested_space(observation_space, action_space, mode):
    check(observation_space, action_space, mode)


def test_every_kind_of_space_at_once_on_workers(workers):
    fixed = [
        spaces.Box(1, 2, (), np.float16),
        spaces.Box(0, 1, (0,)),
        spaces.Box(0, 1, (30, 30), np.float64),
        spaces.Discrete(3, start=-5),
        spaces.MultiDiscrete([2, 3], start=[1, 0]),
        spaces.MultiBinary((2, 3)),
    ]
    space = spaces.Dict(fixed=spaces.Tuple(fixed), varying=spaces.Tuple(VARYING))
    check(space, space, "SameStep", **workers)


@settings(max_examples=40)
@given(SPACES)
def test_an_env_gets_actions_of_its_spaces_type(space):
    envs = sn.make_vec(partial(Hoarding, 2, action_space=space))
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    assert form(envs.get_attr("hoard")[0][0]["agent_1"], space) == form(space.sample(), space)


def form(value, space):
    if isinstance(space, spaces.Dict):
        return type(value), [form(value[key], space[key]) for key in space]
    if isinstance(space, spaces.Tuple):
        return type(value), [form(*pair) for pair in zip(value, space, strict=True)]
    if isinstance(space, spaces.Box):  # a bool Box of shape () samples a scalar, unlike all others
        return isinstance(value, np.ndarray | np.bool_), value.dtype, value.shape
    return (type(value), value.dtype, value.shape) if space.shape is not None else type(value)


class Loose(Toy):
    """Returns observations in another type than its space's."""

    def __init__(self, convert, shape):
        super().__init__(observation_space=spaces.Box(0, 9, shape, np.float32))
        self.convert = convert

    def _observe(self, agents):
        return {agent: self.convert(value) for agent, value in super()._observe(agents).items()}


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda value: value.astype(np.float64),
        lambda value: value.astype(np.int32),  # as many bytes as a float32
        lambda value: value.astype(">f4"),
        np.flip,
    ],
)
@pytest.mark.parametrize("shape", [(2, 3), (6,)])
def test_observations_are_converted_by_value(convert, shape):
    make = partial(Loose, convert, shape)
    with sn.make_vec(make, 2) as envs:
        assert all(game.games for game in compare(envs, make, 8))


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tobytes, np.atleast_2d, lambda value: value[:1], lambda value: value.view(float)],
)
def test_a_vector_of_another_shape_is_refused_even_with_the_right_bytes(convert):
    envs = sn.make_vec(partial(Loose, convert, (6,)))
    with envs, pytest.raises(ValueError, match=r"should be numbers of shape \(6,\)"):
        envs.reset()


def test_padding_rows_of_a_space_of_any_size_share_nothing():
    space = spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
    lives = {"agent_1": (2, None), "agent_2": (2, None)}
    with sn.make_vec(partial(Toy, lives=lives, observation_space=space)) as envs:
        observations, infos = envs.reset(seed=0)
    assert infos["agent_mask"].tolist() == [True, False, False]
    assert observations[1] is not observations[2]
