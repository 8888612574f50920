"""The whole interface of the vector env works through our wrappers, and nothing bypasses them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import supersuit_next as sn
from supersuit_next import wrappers
from tests.reference import assert_same
from tests.toys import Toy
from tests.wrappers.loops import RAGGED


def wrap(base):
    """All the wrappers, frozen, so that a row does not depend on the order of other copies."""
    envs = wrappers.RecordEpisodeStatistics(base)
    for normalize in (wrappers.NormalizeObservation, wrappers.NormalizeReward):
        envs = normalize(envs)
        envs.update_running_mean = False
    envs.env.obs_rms.mean += 3
    envs.return_rms.var *= 4
    return wrappers.FrameStackObservation(envs, 2)


def by_row(result):
    """A record per row, without the times."""
    *arrays, infos = result
    infos = sn.unbatch_infos(infos, len(arrays[0]))
    for info in infos:
        for key in ("episode", "game"):
            info.get(key, {}).pop("t", None)
    return list(zip(*arrays, infos, strict=True))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_every_way_of_stepping_gives_the_same_on_every_backend(backend, mode):
    actions = np.random.default_rng(0).integers(4, size=(25, 9))
    plain = wrap(sn.make_vec(RAGGED, 3, autoreset_mode=mode))
    plain.reset(seed=0)
    expected = [by_row(plain.step(each)) for each in actions]
    assert sum("game" in row[-1] for step in expected for row in step) > 8

    with wrap(sn.make_vec(RAGGED, 3, autoreset_mode=mode, copy=False, **backend)) as envs:
        assert isinstance(envs.reset(seed=0)[1], sn.InfoBatch)
        for each, wanted in zip(actions, expected, strict=True):
            envs.step_async(each)
            result = envs.step_wait()
            assert isinstance(result[-1], sn.InfoBatch)
            assert_same(by_row(result), wanted)

        envs.reset(seed=0)
        envs.send(actions[0])
        steps = np.zeros(9, int)
        while steps.max() < len(actions) - 1:
            *result, rows = envs.recv(2)
            assert_same(by_row(result), [expected[steps[row]][row] for row in rows])
            steps[rows] += 1
            envs.send(actions[steps[rows], rows], rows)
    assert envs.closed


def test_the_envs_names_reach_through_ours_and_gymnasiums():
    class NoOdd(gym.vector.VectorWrapper):
        def action_masks(self):
            return self.env.action_masks() & [True, False, True, False]

    base = sn.make_vec(Toy, 2, with_state=True)
    envs = wrap(gym.wrappers.vector.ClipReward(NoOdd(base), 0, 1))
    envs.reset(seed=4)
    assert envs.unwrapped is base
    for name in ("row_agents", "row_copies", "seeds", "num_copies", "autoreset_mode", "game_began"):
        assert_same(getattr(envs, name), getattr(base, name))
    assert envs.state_space == base.state_space
    assert_same(envs.state(), np.array(envs.call("state")))
    envs.set_attr("length", 9, copies=1)
    assert envs.get_attr("length") == (5, 9)
    assert envs.action_masks().sum() == 12
    with pytest.raises(AttributeError, match="inner wrapper"):
        _ = envs.obs_rms
    with pytest.raises(sn.VecEnvError, match="would freeze nothing"):
        envs.update_running_mean = False
    with pytest.raises(sn.VecEnvError, match="would bypass the ClipReward"):
        envs.send([0] * 6)
    assert envs.get_attr("steps") == (0, 0)


def test_a_wrapper_that_has_missed_a_result_refuses_to_step():
    base = sn.make_vec(partial(Toy, 1, 1, info=lambda *_: {"episode": 1}))
    base.reset()
    envs = wrappers.RecordEpisodeStatistics(base)
    with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
        envs.step([0])
    envs.reset()
    with pytest.raises(sn.VecEnvError, match="another stats_key"):
        envs.step([0])
    with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
        envs.step([0])
    assert base.get_attr("steps") == (1,)


def test_what_cannot_be_wrapped():
    for other in (Toy(), gym.make_vec("CartPole-v1", 2)):
        with pytest.raises(sn.VecEnvError, match="what make_vec or make_teams gives"):
            wrappers.RecordEpisodeStatistics(other)
    with pytest.raises(sn.VecEnvError, match="outside it"):
        wrap(gym.wrappers.vector.DictInfoToList(sn.make_vec(Toy))).reset()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_views_game_outlasts_its_team(mode):
    factory = partial(Toy, ["red_0", "blue_0"], 5, {"red_0": (1, 3)})
    teams = sn.make_teams(factory, 2, autoreset_mode=mode, teams={"red_0": "a", "blue_0": "b"})
    view = teams.view("a", opponents={"b": lambda batch: np.zeros(len(batch), int)})
    envs = wrappers.RecordEpisodeStatistics(view)
    envs.reset(seed=0)
    for _ in range(11):
        envs.step([0, 0])
    assert list(envs.length_queue) == [2] * 4
    assert list(envs.game_length_queue) == [5] * 4
    assert envs.team_return_queues["a"] == envs.return_queue
