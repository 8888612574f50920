"""A family needs only its own code, a line in the list and its digests. The host does the rest."""

import pytest

import supersuit_next as sn
from supersuit_next._fast import families
from supersuit_next._fast.verify import audit
from tests.fast.race import Race
from tests.fast.race_family import RaceFamily
from tests.record_sources import installed_digests
from tests.reference import MODES, compare
from tests.shard.test_mpe2 import Pair


@pytest.fixture
def listed(monkeypatch):
    monkeypatch.setattr(audit, "_watches", {})
    families.FAMILIES.append(RaceFamily())
    yield
    families.FAMILIES.pop()


@pytest.fixture
def verified(listed, monkeypatch):
    (digests,) = installed_digests(["tests"]).values()
    table = audit._verified() | set(digests.items())
    monkeypatch.setattr(audit, "_verified", lambda: table)


def test_it_is_not_used_until_its_source_is_verified(listed):
    assert "tests.fast.race differs" in Pair(Race).play().reason


@pytest.mark.parametrize("mode", MODES)
def test_it_equals_a_plain_loop(verified, mode):
    with sn.make_vec(Race, 4, autoreset_mode=mode) as envs:
        assert all(game.games > 1 for game in compare(envs, Race, 30))
        assert envs.stepping.path == "batched"


@pytest.mark.parametrize("source", [Race, Race()], ids=["own", "shared"])
def test_numbers_calls_and_kept_parts(verified, source):
    pair = Pair(source, agent_id=True)
    pair.play(2)
    pair.both(lambda envs: envs.set_attr("goal", [20, 30, 30], per_copy=True))
    pair.both(lambda envs: envs.set_attr("steps", 9, copies=1))
    assert pair.play(2).path == "batched"
    pair.both(lambda envs: [envs.get_attr(name) for name in ("goal", "steps", "places")])

    kept = {envs: envs.get_attr("unwrapped", 2)[0].places for envs in (pair.ours, pair.plain)}
    assert pair.play(3).by_copy == ("batched", "batched", "plain")
    pair.both(lambda envs: kept.pop(envs).fill(0.5))
    assert pair.play(40).path == "batched"

    pair.both(lambda envs: envs.set_attr("goal", 2.5, copies=0))
    assert pair.play().reason == "its goal is not an int"


def test_a_patch_or_a_subclass_is_stepped_as_it_is(verified, monkeypatch):
    class Longer(Race):
        pass

    assert "Longer is not a verified env" in Pair(Longer).play().reason
    pair = Pair(Race())
    pair.play(2)
    monkeypatch.setattr(Race, "step", lambda env, a, step=Race.step: step(env, env.each(1)))
    assert pair.play().reason == "Race.step has been patched"
