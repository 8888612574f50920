"""What a FrozenPolicy cannot do right is refused, and its file is a stored format."""

import enum
import json
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector as stock
from numpy.testing import assert_allclose

import supersuit_next as sn
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from tests.policies.frozen.helpers import unequal
from tests.toys import Toy
from tests.vector.teams.envs import Masked

VERSION_1 = Path(__file__).parent / "preprocessing_v1.json"


def zeros(observations):
    return np.zeros(len(observations), int)


class Mine(sn.wrappers.MultiAgentVecWrapper):
    def _after_reset(self, observations, infos, change):
        return observations


class MyNormalizer(NormalizeObservation):
    pass


class Wider(Mine):
    def __init__(self, env):
        super().__init__(env)
        self.single_action_space = spaces.Discrete(9)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (stock.NormalizeObservation, r"gymnasium\..*Train with sn.wrappers.NormalizeObservation"),
        (partial(stock.TransformObservation, func=abs), "TransformObservation.*env's factory"),
        (partial(stock.TransformAction, func=abs), "TransformAction"),
        (Wider, "Wider"),
    ],
)
def test_a_wrapper_that_it_cannot_carry_is_refused(wrapper, message):
    with pytest.raises(TypeError, match=message):
        sn.FrozenPolicy(zeros, FrameStackObservation(wrapper(sn.make_vec(Toy)), 2))


@pytest.mark.parametrize("wrapper", [Mine, MyNormalizer])
def test_an_unknown_wrapper_is_refused_until_it_is_vouched_for(wrapper):
    envs = FrameStackObservation(wrapper(sn.make_vec(Toy)), 2)
    with pytest.raises(TypeError, match=f"what {wrapper.__name__} does.*adds_preprocessing = F"):
        sn.FrozenPolicy(zeros, envs)
    envs.env.adds_preprocessing = False
    frozen = sn.FrozenPolicy(zeros, envs)
    assert ("normalize" in repr(frozen)) == (wrapper is MyNormalizer)


def test_wrappers_of_rewards_and_reports_are_passed_over():
    envs = sn.wrappers.NormalizeReward(sn.wrappers.RecordEpisodeStatistics(sn.make_vec(Toy)))
    envs = stock.ClipReward(stock.NormalizeReward(envs), 0, 1)
    assert repr(sn.FrozenPolicy(zeros, stock.DictInfoToList(envs))).endswith(", [])")


def test_nothing_is_preprocessed_twice():
    envs = NormalizeObservation(sn.make_vec(Toy))
    frozen = sn.FrozenPolicy(zeros, envs)
    for host in (envs, NormalizeObservation(sn.make_teams(Toy))):
        for policy in (frozen, sn.OpponentPool([frozen])):
            with pytest.raises(ValueError, match=r"through NormalizeObservation too.*unwrapped"):
                sn.evaluate(host, policy)
        assert len(sn.evaluate(host.unwrapped, frozen, 2).returns) == 2
    with pytest.raises(ValueError, match=r"through Mine.*adds_preprocessing = False"):
        sn.evaluate(Mine(envs.unwrapped), frozen, 1)
    harmless = type("Harmless", (Mine,), {"adds_preprocessing": False})
    assert len(sn.evaluate(harmless(envs.unwrapped), frozen, 1).returns) == 1


@pytest.mark.parametrize("agent_id", [False, True])
def test_seats_that_do_not_fit(agent_id):
    red = sn.FrozenPolicy(zeros, sn.make_teams(unequal, agent_id=agent_id), team="red")
    teams, message = sn.make_teams(unequal), "policy (would play|expected) 'blue_0'"
    with pytest.raises(ValueError, match=message):
        teams.view("red", {"blue": red})

    pool = sn.OpponentPool([lambda observations: zeros(observations) + 1])
    view = teams.view("red", {"blue": pool})
    view.reset(seed=0)
    pool.add(red)
    with pytest.raises(ValueError, match=f"policy 1 of the pool, this {message}"):
        view.step([0, 0])
    assert teams.get_attr("steps") == (0,)
    pool.weights = [1, 0]
    view.step([0, 0])


def test_other_padding_is_refused_with_a_cure_that_works():
    boxes = {f"a_{n}": spaces.Box(0, 1, (n,)) for n in (1, 2)} | {"b_0": spaces.Box(0, 1, (3,))}
    factory = partial(Toy, list(boxes), observation_space=boxes)
    frozen = sn.FrozenPolicy(zeros, sn.make_vec(factory, pad=True))
    with pytest.raises(ValueError, match="Leave out pad=True here, with teams="):
        sn.evaluate(sn.make_teams(factory, pad=True), frozen)
    assert len(sn.evaluate(sn.make_teams(factory, teams=str), frozen, 1).returns) == 1


def test_bad_arguments():
    envs = sn.make_vec(Toy)
    frozen, seen = sn.FrozenPolicy(zeros, envs), {"agent_0": [0, 0]}
    for message, call in {
        "a vector env of this library": partial(sn.FrozenPolicy, zeros, Toy()),
        "to be a function from": partial(sn.FrozenPolicy, envs, zeros),
        "freeze each": partial(sn.FrozenPolicy, sn.OpponentPool([zeros]), envs),
        r"team to be one of \['red', 'blue'\]": partial(
            sn.FrozenPolicy, zeros, sn.make_teams(unequal)
        ),
        "Leave out team=": partial(sn.FrozenPolicy, zeros, envs, team="red"),
        "observations to be a dict by agent": partial(frozen.act, np.zeros(2)),
        "infos to be a dict by agent": partial(frozen.act, seen, [{}]),
        "but got 'ghost'": partial(frozen.act, {"ghost": [0, 0]}),
        "but got 3": partial(frozen.reset, 3),
        r"'agent_1': the observation should be numbers of shape \(2,\)": partial(
            frozen.act, seen | {"agent_1": [0, 0, 0]}
        ),
    }.items():
        with pytest.raises(sn.VecEnvError, match=message):
            call()


def test_masks_that_act_cannot_find_are_not_dropped_in_silence():
    factory = partial(Masked, [spaces.Discrete(3)], "info", "flat")
    frozen = sn.FrozenPolicy(lambda _, action_masks: action_masks.argmax(1), sn.make_vec(factory))
    seen = {"agent_0": [0, 0]}
    with pytest.raises(ValueError, match=r"found none.*Pass the infos"):
        frozen.act(seen)
    with warnings.catch_warnings(action="error"):
        assert frozen.act(seen, action_masks={}) == {"agent_0": 0}
        assert frozen.act(seen, action_masks={"agent_0": [0, 0, 1]}) == {"agent_0": 2}
    with pytest.raises(ValueError, match="expected an action mask"):
        frozen.act(seen, action_masks={"agent_0": [1, 0]})


def test_a_version_1_file_opens():
    """It is of `unequal` with pad and agent_id, a mean of 1, a variance of 4, and then a stack."""
    seen = []
    frozen = sn.FrozenPolicy.load(VERSION_1, lambda batch: seen.append(batch) or [3])
    assert frozen.act({"blue_0": np.float32([2, 5])}) == {"blue_0": 4}
    normal = [0.5, 1.5, -0.5, -0.5, -0.5, 0, -0.5, -0.5]  # the second is clipped
    assert_allclose(seen[0], [[[0] * 8, normal]], atol=1e-6)


def changed(**changes):
    stored = json.loads(VERSION_1.read_text())
    stored["content"] |= changes.pop("inside", {})
    return json.dumps(stored | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: changed(version=2), "version 2.*up to 1"),
        (
            lambda: changed(format="supersuit_next running statistics"),
            "not written by FrozenPolicy",
        ),
        (lambda: changed(content=None), "damaged"),
        (lambda: changed(inside={"sha256": "0"}), "damaged"),
        (lambda: changed(inside={"data": "AAAA"}), "damaged"),
        (lambda: changed()[:-20], "damaged"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path):
    (tmp_path / "a.json").write_text(text())
    with pytest.raises(ValueError, match=rf"Cannot load .*a\.json.*{message}"):
        sn.FrozenPolicy.load(tmp_path / "a.json", zeros)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (file := tmp_path / "a.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    for message, factory in {
        "No space left": partial(Toy, observation_space=spaces.Text(3)),
        "has Sequence": partial(Toy, observation_space=spaces.Sequence(spaces.Discrete(2))),
        "Rename them": partial(Toy, list(enum.Enum("Side", "RED BLUE"))),
    }.items():
        with pytest.raises(sn.VecEnvError, match=message):
            sn.FrozenPolicy(zeros, sn.make_vec(factory)).save(file)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_a_new_wrapper_of_the_package_is_refused_until_it_says_what_it_does():
    kind = type("New", (sn.wrappers.MultiAgentVecWrapper,), {"__module__": sn.wrappers.__name__})
    with sn.make_vec(Toy) as envs, pytest.raises(TypeError, match="cannot tell what New does"):
        sn.FrozenPolicy(lambda observations: [0] * 3, kind(envs))
