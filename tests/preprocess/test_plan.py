"""What `pad=True` and `agent_id=True` do: to single envs, and the same to batched ones."""

import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings, strategies as st
from mpe2 import simple_world_comm_v3
from pettingzoo.test import parallel_api_test

import supersuit_next as sn
from supersuit_next._core.layout import Unification
from supersuit_next._preprocess.plan import apply_plan, make_plan
from tests import reference
from tests.preprocess.toys import (
    AGENTS,
    GREY,
    RGB,
    VECTOR,
    ToyParallel,
    assert_equal,
    assert_in_spaces,
    column,
    play,
    spaces_of,
)
from tests.shard.batched_toys import Stacked
from tests.toys import Toy

CHOICES = [Discrete(4), Discrete(2), Discrete(3, start=1)]


def planned(env, teams=None, *, pad=False, agent_id=False):
    """The env as a vector env with these options would wrap it."""
    own = (
        {agent: space_of(agent) for agent in env.possible_agents}
        for space_of in (env.observation_space, env.action_space)
    )
    teams = dict(enumerate(teams or [env.possible_agents]))
    return apply_plan(env, make_plan(Unification(*own, teams, pad, agent_id)))


def padded(*args, **kwargs):
    return sn.make_vec(lambda: ToyParallel(*args, **kwargs), pad=True)


def with_ids(space):
    return sn.make_vec(lambda: ToyParallel(space, lives={}), agent_id=True)


class Keeping(ToyParallel):
    """Keeps the actions that it gets, and puts `mask` in the infos of red_1."""

    mask = None

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        if self.mask is not None:
            infos["red_1"]["action_mask"] = self.mask
        return observations, infos

    def step(self, actions):
        self.received = actions
        return *super().step(actions)[:4], {}


def received(spaces, action):
    """What each agent's own env gets when all play `action`."""
    with sn.make_vec(lambda: Keeping(VECTOR, spaces), pad=True) as envs:
        envs.reset(seed=0)
        space = envs.single_action_space
        envs.step(concatenate(space, [action] * 3, create_empty_array(space, 3)))
        return [envs.get_attr("received")[0][agent] for agent in AGENTS]


def leaves(value):
    if isinstance(value, dict | tuple):
        parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [np.asarray(value)]


def three(strategy):
    return st.lists(strategy, min_size=3, max_size=3)


def shapes(ndim):
    return st.tuples(*[st.integers(1, 3)] * ndim)


def multi_discrete(shape, n, start):
    return MultiDiscrete(np.full(shape, n), start=np.full(shape, start))


def boxes(ndim, dtypes):
    def box(low, shape, dtype):
        return Box(low, low + 2, shape, dtype)

    return three(st.builds(box, st.integers(-4, 4), shapes(ndim), st.sampled_from(dtypes)))


COUNTS, STARTS = st.integers(1, 4), st.integers(-2, 2)
TRIOS = st.recursive(
    st.one_of(
        *(boxes(ndim, [np.float32, np.float64]) for ndim in (0, 1, 3)),
        boxes(2, [np.int8, np.int32]),
        three(st.builds(Discrete, COUNTS, start=STARTS, dtype=st.sampled_from(["i4", "i8"]))),
        *(three(st.builds(multi_discrete, shapes(ndim), COUNTS, STARTS)) for ndim in (1, 2)),
        *(three(st.builds(MultiBinary, shapes(ndim))) for ndim in (1, 2)),
    ),
    lambda trios: st.one_of(
        st.builds(lambda x, y: [Dict(x=a, y=b) for a, b in zip(x, y, strict=True)], trios, trios),
        st.builds(lambda x, y: list(map(Tuple, zip(x, y, strict=True))), trios, trios),
    ),
    max_leaves=4,
)


@settings(max_examples=80)
@given(TRIOS)
def test_any_spaces_are_padded_and_mapped_back(spaces):
    plain = ToyParallel(spaces, spaces, length=4)
    env = planned(ToyParallel(spaces, spaces, length=4), pad=True)
    first, *others = spaces_of(env).values()
    assert all(each == first for each in others)
    record = play(env, seeds=[1])
    assert_in_spaces(env, record)
    for row, expected in zip(record, play(plain, seeds=[1]), strict=True):
        for got, own in zip(
            leaves(row["observation"]), leaves(expected["observation"]), strict=True
        ):
            assert np.array_equal(got[tuple(map(slice, own.shape))], own)
            assert np.count_nonzero(got) == np.count_nonzero(own)
        if "action" in row["info"]:
            own_space = plain.action_space(row["agent"])
            assert_of_space(row["info"]["action"], own_space)


def assert_of_space(action, space):
    if isinstance(space, Dict | Tuple):
        for key in space.keys() if isinstance(space, Dict) else range(len(space)):
            assert_of_space(action[key], space[key])
    else:
        assert (action.shape, action.dtype) == (space.shape, space.dtype)
        # Box actions outside the agent's own bounds reach it unchanged.
        assert isinstance(space, Box) or space.contains(action)


def test_choices_keep_their_place_and_padded_ones_mean_the_first():
    assert padded(VECTOR, CHOICES).single_action_space == Discrete(4)
    got = [received(CHOICES, choice) for choice in range(4)]
    assert got == [[0, 0, 1], [1, 1, 2], [2, 0, 3], [3, 0, 1]]


def test_nested_actions_are_mapped_back():
    spaces = [
        Dict(move=Box(-1, 1, (size,)), say=Tuple([MultiDiscrete(nvec), MultiBinary(size)]))
        for size, nvec in ((3, [4, 4]), (1, [2, 4]), (2, [4]))
    ]
    action = {"move": np.float32([5, 0.5, 0]), "say": (np.array([3, 2]), np.int8([1, 0, 1]))}
    assert_equal(
        received(spaces, action),
        [
            action,
            {"move": np.float32([5]), "say": (np.array([0, 2]), np.int8([1]))},
            {"move": np.float32([5, 0.5]), "say": (np.array([3]), np.int8([1, 0]))},
        ],
    )


def test_equal_spaces_cost_nothing():
    env = ToyParallel(Text(3), Discrete(2))
    assert planned(env, pad=True) is env


def test_teams_are_padded_apart():
    observations = [Box(0, 1, (3,)), Box(0, 1, (2,)), Discrete(2)]
    env = planned(ToyParallel(observations, CHOICES), [AGENTS[:2], AGENTS[2:]], pad=True)
    assert spaces_of(env)["red_1"] == (observations[0], CHOICES[0])
    assert spaces_of(env)["blue_0"] == (observations[2], CHOICES[2])
    env.reset(seed=0)
    infos = env.step(dict.fromkeys(AGENTS, 3))[4]
    assert [infos[agent]["action"] for agent in AGENTS] == [3, 0, 3]


@pytest.mark.parametrize(
    ("spaces", "unmasked", "own_mask", "masked"),
    [
        (CHOICES, [1, 1, 0, 0], [0, 1], [0, 1, 0, 0]),
        (
            [MultiDiscrete(nvec) for nvec in ([3, 2, 2], [2, 2], [3])],
            [1, 1, 0, 1, 1, 1, 0],
            [0, 1, 1, 0],
            [0, 1, 0, 1, 0, 1, 0],
        ),
        ([MultiBinary(n) for n in (2, 1, 2)], [1, 1, 1, 0], [0, 1], [0, 1, 1, 0]),
    ],
)
def test_legal_actions(spaces, unmasked, own_mask, masked):
    def legal(mask):
        envs.set_attr("mask", mask)
        envs.reset(seed=0)
        envs.action_masks().fill(False)  # The caller's to change.
        masks = envs.action_masks()
        assert masks[0].all()
        return masks[1].tolist()

    with sn.make_vec(lambda: Keeping(VECTOR, spaces), pad=True) as envs:
        assert legal(None) == legal(np.ones(len(masked))) == unmasked
        assert legal(np.int8(own_mask)) == legal(np.int8(masked)) == masked
        with pytest.raises(sn.VecEnvError, match=r"'red_1'.* mask"):
            legal(np.ones(20))


def test_continuous_actions_have_no_mask():
    with padded(VECTOR, [VECTOR, Box(0, 1, (1,)), VECTOR]) as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.VecEnvError, match="Box"):
            envs.action_masks()


@pytest.mark.parametrize(
    "mask_space", [MultiBinary, lambda n: Box(0, 1, (n,), np.int8), lambda n: Box(0, 1, (n,), bool)]
)
def test_an_observed_mask_is_laid_out_for_the_common_space(mask_space):
    actions = [MultiDiscrete(nvec) for nvec in ([3, 2], [2, 2], [1])]
    spaces = [Dict(x=VECTOR, action_mask=mask_space(int(each.nvec.sum()))) for each in actions]
    envs = padded(spaces, actions)
    for seed in range(5):
        own = ToyParallel(spaces, actions).reset(seed=seed)[0]
        got = envs.reset(seed=[seed])[0]
        a, b, c = (list(own[agent]["action_mask"]) for agent in AGENTS)
        expected = [a, [*b[:2], 0, *b[2:]], [*c, 0, 0, 1, 0]]
        assert got["action_mask"].tolist() == envs.action_masks().tolist() == expected
        assert envs.observation_space.contains(got)


@pytest.mark.parametrize(
    ("odd", "usual", "reason"),
    [
        (Discrete(2), VECTOR, "not a mix"),
        (Text(2), Text(3), "all be Box"),
        (GREY, RGB, "number of dimensions"),
        (Dict(a=VECTOR), Dict(b=VECTOR), "same keys"),
        (Tuple([VECTOR]), Tuple([VECTOR] * 2), "same length"),
        (Box(0, 1, (4,), int), VECTOR, "all floats or all integers"),
    ],
)
def test_what_cannot_be_padded(odd, usual, reason):
    with pytest.raises(ValueError, match=f"{reason}.*'red_1' has .* separate teams"):
        padded(VECTOR, [usual, odd, usual])


def planes(image, mark, axis):
    """`image` with the three channels that mark the second agent."""
    plane = np.zeros_like(image.take([0], axis))
    return np.concatenate([image, plane, plane + mark, plane], axis)


ONE_HOT = np.float32([0, 1, 0])


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (VECTOR, lambda x: np.concatenate([x, ONE_HOT])),
        (Box(-9, -5, (2,)), lambda x: np.concatenate([x, ONE_HOT])),
        (Box(-np.inf, np.inf, ()), lambda x: np.float32([x, *ONE_HOT])),
        (Box(0, 255, (2,), np.uint8), lambda x: planes(x, 1, -1)),
        (Discrete(4), lambda x: x * 3 + 1),
        (Discrete(4, start=-2), lambda x: x * 3 + 1),
        (MultiDiscrete([3, 4], start=[1, 2]), lambda x: planes(x, 1, -1)),
        (MultiBinary(2), lambda x: planes(x, 1, -1)),
        (Dict(a=RGB, b=Text(3)), lambda x: {**x, "agent_id": ONE_HOT}),
        (Tuple([VECTOR, Discrete(2)]), lambda x: (*x, ONE_HOT)),
        (GREY, lambda x: planes(x[..., None], 255, -1)),
        (RGB, lambda x: planes(x, 255, -1)),
        (Box(0, 255, (3, 8, 8), np.uint8), lambda x: planes(x, 255, 0)),
        (Box(0, 30, (5, 5, 2)), lambda x: planes(x, 1, -1)),
    ],
)
def test_agent_id(space, expected):
    env = planned(ToyParallel(space), agent_id=True)
    record = play(env)
    assert_in_spaces(env, record)
    own = column(play(ToyParallel(space)), "observation", "red_1")
    assert_equal(column(record, "observation", "red_1"), list(map(expected, own)))
    assert env.observation_space("red_0") == env.observation_space("blue_0")


def test_an_image_with_an_id_is_still_an_image():
    space = with_ids(RGB).single_observation_space
    assert space == Box(0, 255, (6, 5, 6), np.uint8)


@pytest.mark.parametrize(
    ("space", "reason"), [(Dict(agent_id=VECTOR), "'agent_id' free"), (Text(3), "in a Dict")]
)
def test_what_cannot_take_an_id(space, reason):
    with pytest.raises(ValueError, match=reason):
        with_ids(space)


@pytest.mark.parametrize("continuous", [False, True])
def test_both_on_a_real_env(continuous):
    def make():
        return simple_world_comm_v3.parallel_env(max_cycles=4, continuous_actions=continuous)

    plain, agents = make(), make().possible_agents
    env = pickle.loads(pickle.dumps(planned(make(), pad=True, agent_id=True)))
    assert len({str(each) for each in spaces_of(plain).values()}) > 1
    assert len({str(each) for each in spaces_of(env).values()}) == 1
    plain.reset(seed=0)
    env.reset(seed=0)
    while plain.agents:
        own = {agent: plain.action_space(agent).sample() for agent in agents}
        wide = {agent: np.resize(own[agent], env.action_space(agent).shape) for agent in agents}
        expected, got = plain.step(own), env.step(wide)
        assert_equal(got[1:], expected[1:])
        for place, agent in enumerate(agents):
            observation = np.pad(expected[0][agent], (0, 34 - len(expected[0][agent])))
            assert_equal(got[0][agent], np.append(observation, np.eye(6, dtype="f")[place]))
    parallel_api_test(env, 6)


def assert_batched_equals_single(observations, actions, *, masks=False, **options):
    by_agent = (dict(zip(AGENTS, each, strict=True)) for each in (observations, actions))
    make = partial(Toy, AGENTS, (2, 4), "random", *by_agent)
    factories = partial(Stacked, make=make), make
    batched, single = (sn.make_vec(each, 3, pad=True, **options) for each in factories)
    reference.assert_same(batched.reset(seed=1), single.reset(seed=1))
    single.action_space.seed(0)
    for step in range(6):
        if step == 3:  # copies that are not neighbours, which no slice can index
            some = {"reset_mask": np.repeat([True, False, True], 3)}
            reference.assert_same(batched.reset(options=some), single.reset(options=some))
        chosen = single.action_space.sample()
        reference.assert_same(batched.step(chosen), single.step(chosen))
        if masks:
            reference.assert_same(batched.action_masks(), single.action_masks())
            assert not single.action_masks().all()


@settings(max_examples=25)
@given(TRIOS)
def test_a_batched_env_pads_any_observations_as_single_envs_do(spaces):
    assert_batched_equals_single([Tuple([each]) for each in spaces], CHOICES, agent_id=True)


@pytest.mark.parametrize(
    "spaces",
    [
        [Discrete(4), Discrete(2, start=-3), Discrete(100, dtype=np.int8)],
        [MultiDiscrete([3, 2, 2]), MultiDiscrete([2, 4], start=[1, -1]), MultiDiscrete([3])],
        [MultiBinary(n) for n in (2, 1, 3)],
        [Box(-2, 2, (n,), dtype) for n, dtype in ((2, np.int8), (1, np.int32), (3, np.int8))],
        [Box(0, 255, shape, np.uint8) for shape in ((4, 5), (3, 5), (5, 2))],
        [Box(0, 255, shape, np.uint8) for shape in ((2, 4, 5), (1, 5, 4), (2, 5, 5))],
        [Dict(a=Discrete(n), b=Tuple([MultiBinary(n)])) for n in (2, 1, 3)],
    ],
)
def test_a_batched_env_takes_each_kind_of_space_with_both_options(spaces):
    assert_batched_equals_single(spaces, spaces, agent_id=True)


@pytest.mark.parametrize(
    "holding",
    [
        lambda nvec: Dict(action_mask=MultiBinary(sum(nvec))),
        lambda nvec: Dict(action_mask=Tuple(map(MultiBinary, nvec))),
        lambda nvec: Dict(inner=Dict(action_mask=MultiBinary(sum(nvec)))),
    ],
)
@pytest.mark.parametrize("sizes", [([3, 2], [2, 2], [1, 4]), ([3, 1], [2, 2], [1, 3])])
def test_a_batched_env_moves_masks_as_single_envs_do(holding, sizes):
    actions = [*map(MultiDiscrete, sizes)]
    assert_batched_equals_single([*map(holding, sizes)], actions, masks=True, agent_id=True)
