"""Envs that reuse memory, keep masks or give bad data: the result is right, or an error."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from pettingzoo.utils.wrappers import BaseWrapper

import supersuit_next as sn
from supersuit_next import compat
from tests.preprocess.toys import (
    AGENTS,
    GREY,
    KINDS,
    RGB,
    VECTOR,
    ToyParallel,
    assert_equal,
    column,
    play,
    toy,
)

WIDE = Box(-np.inf, np.inf, (2,), np.float64)
FLOAT_RGB = Box(0, 255, (6, 5, 3), np.float32)


class Giving(ToyParallel):
    """Every agent observes `value`, from step `start` on."""

    def __init__(self, value, *spaces, start=0):
        super().__init__(*spaces, lives={})
        self.value, self.start = value, start

    def _observe(self, agents):
        if self.time < self.start:
            return super()._observe(agents)
        return dict.fromkeys(agents, self.value)


class Spoiling(ToyParallel):
    """Scribbles on the actions that it gets, and empties their dict if `clears`."""

    clears = False

    def step(self, actions):
        result = super().step(actions)
        for action in actions.values():
            action[...] = -1
        if self.clears:
            actions.clear()
        return result


# Memory that an env reuses.


@pytest.mark.parametrize("kind", KINDS)
def test_a_held_action_is_safe_from_the_env(kind, monkeypatch):
    expected = play(compat.frame_skip_v0(toy(kind, lives={}), 3))
    monkeypatch.setattr("tests.preprocess.toys.ToyParallel", Spoiling)
    assert_equal(play(compat.frame_skip_v0(toy(kind, lives={}), 3)), expected)


def test_a_default_action_is_safe_from_the_env():
    default = np.ones(4, np.float32)
    env = compat.frame_skip_v0(Spoiling(lives={"red_1": [(1, 9)]}), 4, default)
    assert_equal(column(play(env), "action", "red_1")[0], np.ones(4, np.float32))
    assert default.tolist() == [1] * 4


@pytest.mark.parametrize("wrap", [compat.black_death_v3, lambda env: compat.frame_skip_v0(env, 4)])
def test_an_env_may_empty_the_dict_of_actions(wrap):
    env = Spoiling()
    env.clears = True
    record = play(wrap(env))
    assert_equal(record, play(wrap(ToyParallel())))
    assert column(record, "flags", "red_1")[-1] == (True, False)


@pytest.mark.parametrize("lingers", [False, True])
def test_a_skip_keeps_the_last_entries_of_an_agent_that_finished(lingers):
    class Thrifty(ToyParallel):
        def step(self, actions):
            observations, *others, infos = super().step(actions)
            self.info.update(time=self.time)
            if "red_1" in infos:
                infos["red_1"] = self.info
            if self.time == 1 and not lingers:
                del observations["red_1"]
            self.agents = list(AGENTS) if self.time == 1 and lingers else self.agents
            if self.time > 1:
                for entries in (observations, *others, infos):
                    entries.pop("red_1", None)
            return observations, *others, infos

    inner = Thrifty(lives={"red_1": [(0, 1)]})
    inner.info = {}
    env = compat.frame_skip_v0(inner, 3)
    env.reset(seed=0)
    _, _, terminated, _, infos = env.step(dict.fromkeys(AGENTS, np.zeros(4)))
    assert (terminated["red_1"], infos["red_1"]) == (True, {"time": 1})


def test_a_turns_observation_survives_a_look_at_another_agent():
    scratch = np.zeros(4, np.float32)

    class Thrifty(BaseWrapper):
        def observe(self, agent):
            scratch[:] = AGENTS.index(agent)
            return scratch

    env = compat.nan_random_v0(Thrifty(toy("aec")))
    env.reset(seed=0)
    assert env.observe("blue_0").tolist() == [2] * 4
    assert env.last()[0].tolist() == [0] * 4


# Masks.


@pytest.mark.parametrize("option", [False, True])
def test_padding_keeps_a_mask_that_the_space_does_not_declare(option):
    def make():
        value = {"x": np.int64(1), "action_mask": np.int8([0, 1, 0])}
        env = Giving(value, [Dict(x=Discrete(n)) for n in (2, 3, 4)], Discrete(3))
        return env if option else compat.pad_observations_v0(env)

    with sn.make_vec(make, pad=option) as envs:
        envs.reset(seed=0)
        assert envs.action_masks().tolist() == [[False, True, False]] * 3


def test_a_mask_of_logits_is_not_turned_round():
    def make(actions):
        space = Dict(action_mask=Box(-np.inf, 0, (2,)))
        return Giving({"action_mask": np.float32([0, -np.inf])}, space, actions)

    with (
        sn.make_vec(lambda: make([Discrete(2), Discrete(3), Discrete(3)]), pad=True) as envs,
        pytest.raises(sn.VecEnvError, match=r"'red_0'.* a 0 or 1"),
    ):
        envs.reset(seed=0)
    env = compat.nan_random_v0(make(Discrete(2)))
    env.reset(seed=0)
    with pytest.raises(sn.VecEnvError, match=r"'red_0'.* a 0 or 1"):
        env.step(dict.fromkeys(AGENTS, np.nan))


# Values that do not fit.

STACK, INDICATE, PAD = compat.frame_stack_v1, compat.agent_indicator_v0, compat.pad_observations_v0
MISFITS = [
    *((wrap, VECTOR, np.float32([1]), "shape") for wrap in (STACK, INDICATE, PAD)),
    *((wrap, GREY, np.full((6, 5), 300), "300") for wrap in (STACK, INDICATE, PAD)),
    *((wrap, GREY, np.full((6, 5), 0.5), "0.5") for wrap in (STACK, INDICATE, PAD)),
    *((wrap, Discrete(3), 1.5, "1.5") for wrap in (STACK, INDICATE)),
    *((STACK, Discrete(3), value, str(value)) for value in (3, -1)),
    (PAD, Dict(x=VECTOR), {}, "entry"),
    (compat.normalize_obs_v0, VECTOR, np.float32([1]), "shape"),
    (lambda env: compat.max_observation_v0(env, 2), VECTOR, np.float32([1]), "shape"),
    (lambda env: compat.reshape_v0(env, (2, 2)), VECTOR, np.float32([1]), "shape"),
    (compat.flatten_v0, VECTOR, None, "shape"),
    (compat.color_reduction_v0, RGB, np.zeros((6, 5), np.uint8), "shape"),
    (compat.color_reduction_v0, FLOAT_RGB, np.full((6, 5, 3), 400, np.float32), "uint8"),
    (lambda env: compat.resize_v1(env, 2, 2), GREY, np.full((6, 5), 300), "300"),
    *(
        (lambda env, linear=linear: compat.resize_v1(env, 2, 2, linear), GREY, value, "shape")
        for linear in (False, True)
        for value in (np.zeros((9, 9), np.uint8), np.zeros((2, 2), np.uint8))
    ),
    *(
        (lambda env: compat.dtype_v0(env, np.int8), WIDE, np.array([0, value]), str(value))
        for value in (128, -129.0, np.nan, np.inf)
    ),
    (lambda env: compat.dtype_v0(env, np.float32), WIDE, "text", "shape"),
]


@pytest.mark.parametrize(("wrap", "space", "value", "found"), MISFITS)
def test_an_observation_is_not_made_to_fit(wrap, space, value, found):
    env = wrap(Giving(value, space, start=1))
    env.reset(seed=0)
    with pytest.raises(ValueError, match=f"Agent 'red_0': the observation .*{found}") as caught:
        env.step(dict.fromkeys(AGENTS, VECTOR.sample()))
    assert isinstance(caught.value, sn.VecEnvError)


def test_dtype_still_drops_fractions_and_mends_a_wrong_dtype():
    for space, value, dtype, expected in (
        (WIDE, np.array([127.9, -128.9]), np.int8, [127, -128]),
        (Box(0, 9, (2,), np.uint8), np.array([0.5, 300]), np.float32, [0.5, 300]),
    ):
        observations, _ = compat.dtype_v0(Giving(value, space), dtype).reset()
        assert_equal(observations["red_0"], np.array(expected, dtype))


@pytest.mark.parametrize("value", [-1, 3])
def test_an_indicator_leaves_a_value_outside_the_space_outside_it(value):
    env = compat.agent_indicator_v0(Giving(value, Discrete(3)))
    assert list(env.reset()[0].values()) == [3 * value + label for label in range(3)]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_resizing_the_largest_integer_does_not_wrap_round(dtype):
    top = np.iinfo(dtype).max
    env = compat.resize_v1(Giving(np.full((4, 4), top, dtype), Box(0, top, (4, 4), dtype)), 2, 2)
    np.testing.assert_allclose(env.reset()[0]["red_0"], top, rtol=1e-6)


def test_scaling_bytes_does_not_wrap_round():
    env = compat.scale_actions_v0(toy("gym", VECTOR, Box(0, 200, (1,), np.uint8)), 2)
    assert env.action_space == Box(0, 400, (1,))
    env.reset()
    assert env.step(np.uint8([200]))[4]["action"].tolist() == [400]


@pytest.mark.parametrize(
    ("own", "other", "action", "expected"),
    [
        (Box(0, 9, (1,), np.int8), Box(0, 999, (2,), np.int64), np.array([300, 0]), [300]),
        (Box(0, 9, (1,), np.int8), Box(0, 9, (2,), np.int8), np.array([0.5, 0]), [0.5]),
        (MultiBinary(1), MultiBinary(2), np.array([256, 0]), [256]),
        (MultiDiscrete([2], np.int8), MultiDiscrete([2, 2]), np.array([257, 0]), [257]),
        (Discrete(2, start=1), Discrete(4), 0.5, 1.5),
        (Discrete(2), Discrete(4), 2.5, 2.5),
        (Discrete(2, dtype=np.int8), Discrete(4), 257, 257),
    ],
)
def test_a_padded_action_that_its_agents_dtype_cannot_hold_arrives_whole(
    own, other, action, expected
):
    env = compat.pad_action_space_v0(toy("parallel", VECTOR, [own, other, other]))
    env.reset()
    got = env.step(dict.fromkeys(AGENTS, action))[4]["red_0"]["action"]
    assert np.asarray(got).tolist() == expected


def test_an_action_longer_than_the_padded_space_is_refused():
    env = compat.pad_action_space_v0(toy("parallel", VECTOR, [Box(0, 1, (2,)), VECTOR, VECTOR]))
    env.reset()
    with pytest.raises(sn.VecEnvError, match=r"Agent 'red_0': the action .*\(4,\).*\(5,\)"):
        env.step(dict.fromkeys(AGENTS, np.zeros(5, np.float32)))


@pytest.mark.parametrize("wrap", [compat.clip_reward_v0, lambda env: compat.frame_skip_v0(env, 2)])
def test_a_reward_that_is_no_number_is_named(wrap):
    class Unpaid(ToyParallel):
        def step(self, actions):
            observations, rewards, *others = super().step(actions)
            return observations, dict.fromkeys(rewards, "much"), *others

    env = wrap(Unpaid())
    env.reset()
    with pytest.raises(TypeError, match=r"Agent 'red_0': the reward .*much") as caught:
        env.step(dict.fromkeys(AGENTS, VECTOR.sample()))
    assert isinstance(caught.value, sn.VecEnvError)


@pytest.mark.parametrize("key", ["action_mask", "action_masks"])
@pytest.mark.parametrize("declared", [False, True])
def test_padding_keeps_a_mask_in_place_under_either_key(key, declared):
    masks = {key: MultiBinary(4)} if declared else {}
    spaces = [Dict(x=Discrete(n), **masks) for n in (2, 3, 4)]
    actions = [MultiDiscrete(sizes) for sizes in ([2, 2], [3, 1], [1, 3])]
    value = {"x": np.int64(1), key: np.int8([1, 0, 0, 1])}
    with sn.make_vec(lambda: Giving(value, spaces, actions), pad=True) as envs:
        envs.reset(seed=0)
        assert envs.action_masks()[0].tolist() == [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("key", ["action_mask", "action_masks"])
def test_a_blank_observation_allows_every_action_under_either_key(key):
    space = Dict(inner=Dict({key: MultiBinary(2)}))
    env = toy("parallel", space, Discrete(2), lives={"blue_0": []})
    with sn.make_vec(compat.black_death_v3(env)) as envs:
        envs.reset(seed=0)
        assert envs.action_masks()[AGENTS.index("blue_0")].all()


def test_integer_actions_stay_integers_when_scaled():
    env = compat.scale_actions_v0(toy("gym", VECTOR, Box(0, 9, (1,), np.int64)), 2)
    env.reset()
    assert_equal(env.step(np.int64([3]))[4]["action"], np.int64([6]))


def test_flatten_takes_any_array_that_can_flatten_itself():
    class Tensor:  # As in torch, there is no `copy`, and `size` is no number.
        shape = GREY.shape

        def flatten(self):
            return "flat"

    assert compat.flatten_v0(Giving(Tensor(), GREY)).reset()[0]["red_0"] == "flat"


def test_the_indicator_keeps_undeclared_keys_and_does_not_say_that_it_drops_them():
    env = compat.agent_indicator_v0(Giving({"x": 1, "note": "hi"}, Dict(x=Discrete(2))))
    assert env.reset()[0]["red_0"].keys() == {"x", "note", "agent_id"}
