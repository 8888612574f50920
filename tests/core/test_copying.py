"""What each kind of copy shares with its original."""

import logging
import queue
import random
import threading
from argparse import Namespace
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from supersuit_next._core.copying import detached, own_copy, snapshot

Pair = namedtuple("Pair", "log lock")


@dataclass
class Record:
    log: list
    lock: object


@dataclass(frozen=True, slots=True)
class Frozen:
    log: list
    lock: object


class Client:
    def __init__(self, log, lock):
        self.log, self.lock = log, lock


def nested(levels, kind):
    value = 0
    for _ in range(levels):
        value = kind(value)
    return value


@pytest.mark.parametrize("copier", [snapshot, detached, own_copy])
def test_arrays_and_containers_are_copied_with_their_types_and_cycles(copier):
    array = np.zeros(2)
    value = {"a": [(array, "x")], "b": defaultdict(list, c=deque([array], 3)), "s": {1}}
    value["self"] = value
    made = copier(value)
    array += 1
    value["s"].add(2)
    assert made["self"] is made is not value
    assert made["a"][0][0].tolist() == made["b"]["c"][0].tolist() == [0, 0]
    assert (made["b"].default_factory, made["b"]["c"].maxlen, made["s"]) == (list, 3, {1})
    assert type(made["a"][0]) is tuple


@pytest.mark.parametrize("depth", [{}, {"depth": 32}])
def test_a_snapshot_is_deep_or_raises(depth):
    objects = np.array([[], None], object)
    snapshot(objects, **depth)[0].append(1)
    snapshot([Client(objects[0], None)], **depth)[0].log.append(1)
    assert objects[0] == []
    with pytest.raises(TypeError, match="lock"):
        snapshot({"a": [threading.Lock()]}, **depth)


@pytest.mark.parametrize(
    "kind", [lambda x: [x], lambda x: (x,), lambda x: {0: x}, lambda x: OrderedDict(a=x)]
)
def test_a_snapshot_keeps_to_its_depth(kind):
    assert snapshot(nested(32, kind), depth=32) == nested(32, kind)
    assert snapshot(nested(33, kind)) == nested(33, kind)
    cycle = []
    cycle.append(kind(cycle))
    for value in (nested(33, kind), cycle):
        with pytest.raises(RecursionError):
            snapshot(value, depth=32)


def test_detached_keeps_other_objects():
    client = Client([], threading.Lock())
    assert detached({"a": [client]})["a"][0] is client


@pytest.mark.parametrize("kind", [Record, Frozen, Pair, SimpleNamespace, Namespace])
@pytest.mark.parametrize("outer", [dict, OrderedDict, UserDict])
def test_own_copy_shares_only_the_lock(kind, outer):
    log, lock = [], threading.Lock()
    config = outer(first=log, inner=[kind(log=log, lock=lock)], locks={lock})
    config["self"] = config
    made = own_copy(config)
    (inner,) = made["inner"]
    assert (type(made), type(inner)) == (outer, kind)
    assert inner.lock is lock and made["locks"] == {lock}
    assert inner.log is made["first"] is not log
    assert made["self"] is made
    assert config["first"] is config["inner"][0].log is log


def test_own_copy_shares_standard_handles_whole_and_quietly(tmp_path):
    with (tmp_path / "log").open("w") as file:
        handles = [queue.Queue(), threading.Event(), file, logging.getLogger("a"), np]
        made = own_copy(handles)
    assert made == handles and made is not handles


@pytest.mark.parametrize("holder", [list, lambda clients: Record(clients, None)])
def test_own_copy_does_not_share_an_object_with_state(holder):
    with pytest.raises(TypeError, match="A Client cannot be copied"):
        own_copy({"a": holder([Client([], threading.Lock())])})


def test_own_copy_does_not_copy_the_global_generators():
    made = own_copy([random.uniform, np.random.uniform])
    assert [each.__self__ for each in made] == [random.uniform.__self__, np.random.uniform.__self__]


def test_detached_does_not_guess_the_constructor_of_a_set():
    class Hand(set):
        def __init__(self, owner, cards):
            super().__init__(cards)

    assert detached(Hand("a", {1, 2})) == {1, 2}


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("lock", [None, threading.Lock()])
def test_own_copy_keys_a_dict_by_the_copies_of_its_objects(kind, lock):
    unit = Client([], None)
    made = own_copy({"units": [unit], "speeds": kind({unit: 1, "lock": lock})})
    assert made["units"][0] is not unit
    assert list(made["speeds"].items()) == [(made["units"][0], 1), ("lock", lock)]


def test_detached_copies_the_arrays_of_a_named_tuple():
    pair = Pair(np.zeros(1), threading.Lock())
    made = detached(pair)
    pair.log[0] = 1
    assert (type(made), made.log[0], made.lock) == (Pair, 0, pair.lock)
