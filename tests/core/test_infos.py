"""Infos survive batching whole, and are the same on every backend."""

import collections
import copy
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import supersuit_next as sn
from tests.reference import assert_same
from tests.toys import Toy

KEYS = st.sampled_from(["a", "b", "c"])
DTYPES = st.sampled_from([np.bool_, np.uint8, np.int64, np.float32, np.float64])
SCALARS = st.one_of(
    st.booleans(),
    st.integers(),
    st.floats(),
    st.none(),
    st.text(max_size=2),
    DTYPES.flatmap(lambda dtype: arrays.from_dtype(np.dtype(dtype))),
    arrays.arrays(DTYPES, st.sampled_from([(), (0,), (2,), (2, 1)])),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(KEYS | st.just(7), inner)
    ),
    max_leaves=4,
)
# Real envs mostly give every agent the same keys and types, which takes other paths.
ALIKE = st.dictionaries(KEYS, VALUES).flatmap(
    lambda info: st.lists(st.just(info), min_size=1, max_size=3)
)
INFOS = st.lists(ALIKE | st.lists(st.dictionaries(KEYS, VALUES), max_size=3), max_size=3).map(
    lambda groups: [copy.deepcopy(info) for group in groups for info in group]
)


def describe(value):
    """Equal only if two values agree in every type, dtype, order and bit."""
    if isinstance(value, dict):
        return [(key, describe(each)) for key, each in value.items()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, np.ndarray | list | tuple):
        return type(value), [describe(each) for each in value]
    return type(value), repr(value)


@settings(max_examples=300)
@given(INFOS)
def test_a_round_trip_loses_nothing(infos):
    before = describe(infos)
    assert_same(sn.unbatch_infos(sn.batch_infos(infos), len(infos)), infos)
    assert describe(infos) == before


class Scripted(Toy):
    def tell(self, infos):
        self.info = lambda env, agent: infos[env.index]


def test_the_batch_is_the_same_however_workers_share_the_rows():
    def numbered(index):
        env = Scripted(1)
        env.index = index
        return env

    @settings(max_examples=200)
    @given(INFOS)
    def check(infos):
        infos = (infos + [{}] * 5)[:5]
        for envs in backends:
            envs.call("tell", infos)
            batch = envs.reset()[1]
            for ours in ("agent_mask", "episode_seed"):
                del batch[ours], batch[f"_{ours}"]
            assert describe(batch) == describe(sn.batch_infos(infos))

    factories = [partial(numbered, index) for index in range(5)]
    with sn.make_vec(factories) as local, sn.make_vec(factories, num_workers=2) as shared:
        backends = local, shared
        check()


def test_the_layout_is_gymnasiums():
    batch = sn.batch_infos([{"x": 2, "deep": {"y": np.ones(2)}}, {}, {"x": 2.75, "deep": {}}])
    assert isinstance(batch, dict)
    assert_same(
        batch,
        {
            "x": np.array([2, 0, 2.75]),
            "_x": np.array([True, False, True]),
            "deep": {"y": np.array([[1, 1], [0, 0], [0, 0]]), "_y": np.array([True, False, False])},
            "_deep": np.array([True, False, True]),
        },
    )


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], np.int64),
        ([True, False], np.bool_),
        ([2, 2.75], np.float64),
        ([np.float32(1), np.float32(2)], np.float32),
        ([np.zeros(2, np.uint8), np.zeros(2, np.float32)], np.float32),
        ([2**53 + 1, 0.5], object),
        ([np.uint64(2**64 - 1), np.uint64(2)], np.uint64),
        ([2**63, 1], object),
        ([2**70, 1], object),
        ([True, 2], object),
        (["a", "bc"], object),
        ([1, None], object),
        ([[1], [2]], object),
        ([np.zeros(1), np.zeros(2)], object),
        ([{"a": 1}, 3], object),
    ],
)
def test_the_dtype_comes_from_all_the_values(values, dtype):
    batch = sn.batch_infos([{"x": value} for value in values])
    assert batch["x"].dtype == dtype
    assert batch["x"].flags.writeable
    assert_same(list(batch["x"]), values)


def test_dict_subclasses_are_read_by_key_and_left_alone():
    moved = collections.OrderedDict(a=1, b=2)
    moved.move_to_end("a")
    lazy = collections.defaultdict(int, c=5, d=6)
    infos = [{"a": 3, "b": 4}, moved, lazy]
    assert sn.unbatch_infos(sn.batch_infos(infos), 3) == infos
    assert list(lazy) == ["c", "d"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sn.batch_infos({"agent": {}}), "a list with a dict per row"),
        (lambda: sn.batch_infos([{"x": 1, "_x": 2}]), "'_x' collides"),
        (lambda: sn.unbatch_infos(sn.batch_infos([{"x": 1}]), 2), "Expected 2 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(sn.VecEnvError, match=message):
        call()


def mixed_info(index, env, agent):
    kinds = [1, 2.5, "text", None, np.float32(3), np.ones(2), np.ones(3), {"deep": [env.t]}]
    return {
        "by_copy": kinds[(index + env.t) % len(kinds)],
        "by_agent": kinds[(env.possible_agents.index(agent) + env.t) % 2],
        f"only_{index}": np.int16(env.t),
    }


def test_every_backend_gives_the_same_bytes_in_the_same_order(workers):
    factories = [partial(Toy, 3, (2, 5), "random", info=partial(mixed_info, i)) for i in range(3)]
    make = partial(sn.make_vec, factories, autoreset_mode="SameStep")
    with make() as here, make(**workers) as there:
        assert describe(there.reset(seed=1)) == describe(here.reset(seed=1))
        results = [(there.step([1] * 9), here.step([1] * 9)) for _ in range(20)]
    assert all(describe(found) == describe(expected) for found, expected in results)
    assert any("final_info" in found[4] for found, _ in results)


def test_a_reset_info_never_overwrites_a_step_info(backend):
    factory = partial(Toy, 2, 1, info=lambda env, agent: {"t": env.t})
    with sn.make_vec(factory, 3, autoreset_mode="SameStep", **backend) as envs:
        assert envs.reset()[1]["t"].tolist() == [0] * 6  # one entry per row, not a list per worker
        infos = envs.step([0] * 6)[4]
    assert infos["t"].tolist() == [0] * 6
    assert infos["final_info"]["t"].tolist() == [1] * 6


@pytest.mark.parametrize(
    "key", ["agent_mask", "_final_obs", "final_info", "restarted", "episode_seed"]
)
def test_a_reserved_key_is_an_error_that_names_it(key):
    envs = sn.make_vec(partial(Toy, info=lambda env, agent: {key: 1}))
    with pytest.raises(ValueError, match=f"copy 0, agent 'agent_0' has the key '{key}'"):
        envs.reset()


def a_lock_for(owner, env, agent):
    return {"n": 1, "x": threading.Lock() if env.t and agent == owner else 2, "y": np.zeros(2)}


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("owner", ["agent_0", "agent_2"])
def test_an_info_that_cannot_be_copied_is_named_whichever_agent_has_it(owner, num_workers):
    kwargs = [{"info": partial(a_lock_for, each)} for each in (None, owner, None)]
    with sn.make_vec(Toy, 3, num_workers=num_workers, env_kwargs=kwargs) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=f"Copy 1, agent '{owner}': the info key 'x' cannot"):
            envs.step(envs.action_space.sample())
