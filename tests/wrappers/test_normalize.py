"""Normalisation counts each real value once and no padding, and its statistics can be stored."""

import json
import os
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import supersuit_next as sn
from supersuit_next.wrappers import NormalizeObservation, NormalizeReward
from tests.reference import MODES, assert_same
from tests.toys import Toy
from tests.wrappers.loops import RAGGED, play

FAR = partial(RAGGED, observation_space=spaces.Box(10, 20, (2,)))  # padding would show
close = partial(assert_allclose, rtol=1e-4, atol=1e-5)


def moments(samples):
    """The mean and deviation of all the samples at once, with Gymnasium's faint prior."""
    samples = np.array(samples, float)
    count = len(samples) + 1e-4
    mean = samples.sum(axis=0) / count
    squares = ((samples - mean) ** 2).sum(axis=0) + 1e-4 * (1 + mean**2)
    return mean, np.sqrt(squares / count + 1e-8)


def run(envs, steps=20):
    envs.action_space.seed(0)
    return [envs.reset(seed=0), *(envs.step(envs.action_space.sample()) for _ in range(steps))]


@pytest.mark.parametrize("signal", ["once", "sticky"])
@pytest.mark.parametrize("mode", MODES)
def test_statistics_are_those_of_the_real_values(mode, signal):
    base = sn.make_vec(FAR, 3, autoreset_mode=mode, done_signal=signal, copy=False)
    inner = NormalizeObservation(base)
    envs = NormalizeReward(inner, 0.9)
    seen, returns, running = [], [], np.zeros(envs.num_envs)
    for call in play(envs, FAR, 70, sticky=signal == "sticky"):
        observations, *outcome, infos = call.result
        rows, began = list(enumerate(call.rows)), call.began[envs.row_copies]
        finals = {i: row.info["final_obs"] for i, row in rows if "final_obs" in row.info}
        seen += finals.values()
        for index, final in finals.items():
            mean, deviation = moments(seen)
            close(infos["final_obs"][index], (final - mean) / deviation)
        shown = {i: row.observation for i, row in rows if row.observation is not None}
        seen += [value for index, value in shown.items() if call.stepped or began[index]]
        mean, deviation = moments(seen)
        expected = [(shown.get(index, mean) - mean) / deviation for index, _ in rows]
        close(observations, expected)
        assert observations in envs.observation_space
        if call.stepped:
            for index, row in rows:
                if call.acted[index]:
                    returns.append(running[index] * 0.9 + row.reward)
                    running[index] = 0 if row.terminated or row.truncated else returns[-1]
            close(outcome[0], [row.reward / moments(returns)[1] for row in call.rows])
            assert outcome[0].dtype == np.float32
        running[began] = 0
    assert round(inner.obs_rms.count) == len(seen)
    assert round(envs.return_rms.count) == len(returns)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_wrapping_the_vector_equals_vectorising_a_wrapped_env(mode):
    def wrapped():
        return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))

    base = sn.make_vec(partial(gym.make, "CartPole-v1"), autoreset_mode=mode, reseed_episodes=False)
    ours = NormalizeObservation(base)
    theirs = gym.vector.SyncVectorEnv([wrapped], autoreset_mode=mode)
    results = run(ours, 150)
    for found, expected in zip(results, run(theirs, 150), strict=True):
        assert_allclose(found[0], expected[0], atol=2e-3)  # theirs are kept in float32
        if "final_obs" in expected[-1]:
            assert_allclose(found[-1]["final_obs"][0], expected[-1]["final_obs"][0], atol=2e-3)
    assert sum(result[2].sum() for result in results[1:]) > 4


def test_without_padding_rewards_equal_gymnasiums():
    make = partial(sn.make_vec, partial(Toy, 2, (2, 6)), 3, autoreset_mode="SameStep")
    ours = run(NormalizeReward(make()), 40)[1:]
    theirs = run(gym.wrappers.vector.NormalizeReward(make()), 40)[1:]
    close([result[1] for result in ours], [result[1] for result in theirs])
    assert sum(result[3].sum() for result in ours) > 30


NESTED = spaces.Dict(
    [
        ("view", spaces.Tuple([spaces.Box(0, 255, (2, 2), np.uint8), spaces.Text(3)])),
        ("action_mask", spaces.Box(0, 1, (4,), np.int8)),
        ("level", spaces.Box(5, 6, ())),
    ]
)


def nested(copies=2, **options):
    base = sn.make_vec(partial(RAGGED, observation_space=NESTED), copies, **options)
    return NormalizeObservation(base, clip=1.5)


def test_only_the_boxes_of_a_nested_space_change_and_masks_do_not():
    envs = nested(autoreset_mode="SameStep")
    plain, results = run(envs.unwrapped), run(envs)
    for (before, *_), (after, *_, infos) in zip(plain, results, strict=True):
        assert after in envs.observation_space
        assert_same(after["action_mask"], before["action_mask"])
        assert after["view"][1] == before["view"][1]
        finals = infos["final_obs"][infos["_final_obs"]] if "final_obs" in infos else []
        assert all(final in envs.single_observation_space for final in finals)
    assert any("final_obs" in result[-1] for result in results)
    assert max(np.abs(result[0]["view"][0]).max() for result in results) == 1.5
    assert envs.obs_rms["action_mask"] is None
    assert 5.3 < envs.obs_rms["level"].mean < 5.7


@pytest.mark.parametrize("make", [nested, lambda n: NormalizeReward(sn.make_vec(RAGGED, n))])
def test_freezing_saving_and_loading(make, tmp_path):
    trained, fresh, file = make(2), make(2), tmp_path / "new" / "stats.json"
    run(trained)
    trained.save(file)
    saved = file.read_text()
    fresh.load(str(file))
    make(5).load(file)
    assert_same(run(fresh), run(trained))  # they go on learning alike

    fresh.load(file)
    fresh.update_running_mean = False
    run(fresh)
    fresh.save(file)
    assert file.read_text() == saved
    trained.save(file)
    assert file.read_text() != saved
    assert os.listdir(file.parent) == ["stats.json"]


VERSION_1 = {
    "format": "supersuit_next running statistics",
    "version": 1,
    "statistics": {"observation": {"count": 10.0, "mean": [1.0, 2.0], "var": [4.0, 9.0]}},
}


def stored(**entry):
    entry = {**VERSION_1["statistics"]["observation"], **entry}
    return json.dumps({**VERSION_1, "statistics": {"observation": entry}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({**VERSION_1, "version": 3}), "version 3.*up to 2"),
        (stored(mean=[0, 0, 0], var=[1, 1, 1]), r"\(2,\).*\(3,\)"),
        (stored().replace("observation", "return"), "same kind of wrapper"),
        (stored(var=[1]), "damaged"),
        (stored(var=[-1, 1]), "damaged"),
        (stored(mean=[float("nan"), 1]), "damaged"),
        (stored(count="many"), "damaged"),
        (stored()[:-9], "damaged"),
        ("[]", "not written by"),
        (None, "Cannot read"),
    ],
)
def test_a_refused_file_changes_nothing(text, message, tmp_path):
    envs, good, bad = NormalizeObservation(sn.make_vec(Toy)), tmp_path / "a", tmp_path / "b"
    good.write_text(stored())
    envs.load(good)
    if text is not None:
        bad.write_text(text)
    with pytest.raises(sn.VecEnvError, match=message):
        envs.load(bad)
    rms = envs.obs_rms
    assert (rms.count, rms.mean.tolist(), rms.var.tolist()) == (10, [1, 2], [4, 9])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["observation", "return"])
def test_a_file_of_each_version_opens(name, version, tmp_path):
    """Each was saved by the first release that wrote its version."""
    file = Path(__file__).parent / "stored" / f"{name}_v{version}.json"
    kind = NormalizeObservation if name == "observation" else partial(NormalizeReward, gamma=0.9)
    envs = kind(sn.make_vec(Toy), epsilon=1e-4, clip=3)
    with warnings.catch_warnings(action="error"):
        envs.load(file)
    rms = envs.obs_rms if name == "observation" else envs.return_rms
    entry = json.loads(file.read_text())["statistics"][name]
    assert rms.count == entry["count"] > 10
    assert (rms.mean.tolist(), rms.var.tolist()) == (entry["mean"], entry["var"])
    envs.save(tmp_path / "again.json")
    newest = file.with_name(f"{name}_v2.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(newest.read_text())


@pytest.mark.parametrize("make", [sn.make_vec, sn.make_teams])
@pytest.mark.parametrize(
    ("kind", "saved", "message"),
    [
        (NormalizeObservation, {"clip": 0.5}, "has clip=None.* Make the wrapper with clip=0.5"),
        (NormalizeObservation, {"epsilon": 0.5}, "epsilon=0.5, but this wrapper has epsilon=1e-08"),
        (NormalizeReward, {"gamma": 0.5, "clip": 2}, "Make the wrapper with clip=2.0, gamma=0.5"),
    ],
)
def test_other_settings_are_refused_with_a_cure_that_works(make, kind, saved, message, tmp_path):
    def text(envs):
        envs.save(tmp_path / "b.json")
        return (tmp_path / "b.json").read_text()

    trained, fresh, file = kind(make(Toy), **saved), kind(make(Toy)), tmp_path / "a.json"
    trained.reset(seed=0)
    trained.step(trained.action_space.sample())
    trained.save(file)
    with pytest.raises(ValueError, match=message):
        fresh.load(file)
    assert text(fresh) == text(kind(make(Toy)))
    (cured := kind(make(Toy), **saved)).load(file)
    assert text(cured) == file.read_text()


class Glitches(Toy):
    """On its second step, agent_0 is paid `value`, and observes it as its first feature."""

    def __init__(self, value):
        super().__init__(2, 4)
        self.value = value

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        if self.steps == 2:
            observations["agent_0"][0] = rewards["agent_0"] = self.value
        return observations, rewards, *rest


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_passed_on_and_not_learnt(value):
    normal = NormalizeObservation(sn.make_vec(partial(Glitches, value)))
    envs, plain = NormalizeReward(normal, gamma=0.5), Glitches(value)
    envs.reset(seed=0)
    seen, running, returns = [*plain.reset(seed=0)[0].values()], np.zeros(2), []
    for step in range(1, 5):
        observations, rewards, *_ = envs.step([0, 0])
        own, paid, *_ = plain.step(dict.fromkeys(plain.agents, 0))
        assert np.isfinite(observations).tolist() == [[step != 2, True], [True, True]]
        assert np.isfinite(rewards).tolist() == [step != 2, True]
        seen += [each.copy() for each in own.values()]
        paid = np.ma.masked_invalid([paid[agent] for agent in plain.possible_agents])
        running = running / 2 + paid.filled(0)
        returns += running[np.isfinite(rewards)].tolist()
        if step == 2:
            finite = np.ma.masked_invalid(seen)
            np.testing.assert_allclose(normal.obs_rms.mean, finite.mean(axis=0), atol=1e-3)
            np.testing.assert_allclose(normal.obs_rms.var, finite.var(axis=0), atol=1e-3)
    assert envs.return_rms.var == pytest.approx(np.var(returns), rel=1e-2)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    envs, file = NormalizeReward(sn.make_vec(Toy)), tmp_path / "stats.json"
    file.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(sn.VecEnvError, match="No space left"):
        envs.save(file)
    envs.return_rms.var = np.float64("nan")
    with pytest.raises(sn.VecEnvError, match="not finite"):
        envs.save(file)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_refusals():
    envs = sn.make_vec(partial(Toy, observation_space=spaces.Discrete(3)))
    with pytest.raises(sn.VecEnvError, match="Only a Box"):
        NormalizeObservation(envs)
    for name, value in [("gamma", 1.1), ("gamma", "1"), ("epsilon", 0), ("clip", float("nan"))]:
        with pytest.raises(sn.VecEnvError, match=f"Expected {name} to be"):
            NormalizeReward(envs, **{name: value})
