"""On an env of teams, each team gets what the same wrappers give on a view of it."""

import inspect
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next import wrappers
from supersuit_next.wrappers import NormalizeObservation, RecordEpisodeStatistics, TeamsWrapper
from tests.reference import MODES, assert_same
from tests.vector.teams.envs import two_teams


class Doubling(wrappers.MultiAgentVecWrapper):
    def _after_step(self, result, change):
        return result[0], result[1] * 2, *result[2:]


def stacked(envs):
    statistics = RecordEpisodeStatistics(envs, buffer_length=1000)
    normal = NormalizeObservation(env=statistics, clip=3)
    own = TeamsWrapper(normal, Doubling) if isinstance(normal, TeamsWrapper) else Doubling(normal)
    return wrappers.FrameStackObservation(wrappers.NormalizeReward(own, 0.9), 2), normal, statistics


def ones(observations):
    return np.ones(len(observations), int)


def timeless(result):
    for key in ("episode", "game"):
        result[-1].get(key, {}).pop("t", None)
    return result


@pytest.mark.parametrize(("team", "other"), [("red", "blue"), ("blue", "red")])
@pytest.mark.parametrize(("mode", "sent"), [*((mode, False) for mode in MODES), ("SameStep", True)])
def test_each_team_equals_its_view(mode, sent, team, other):
    make = partial(sn.make_teams, two_teams, 3, autoreset_mode=mode)
    teams, normal, statistics = stacked(make(copy=False))
    view, view_normal, view_statistics = stacked(make().view(team, {other: ones}))

    def check(found, expected):
        assert_same(timeless([part[team] for part in found]), timeless(expected))
        assert_same(teams.episode_starts[team], view.episode_starts)

    with teams, view:
        check(teams.reset(seed=0), view.reset(seed=0))
        rows = np.arange(6)
        for _ in range(70):
            actions = dict.fromkeys(teams.teams, ones(rows))
            if sent:
                teams.send(actions, dict.fromkeys(actions, rows))
                view.send(ones(rows), rows)
                *found, _ = teams.recv(2)
                *expected, rows = view.recv(2)
                check(found, expected)
            else:
                check(teams.step(actions), view.step(ones(rows)))
            if mode == "Disabled" and (mask := teams.game_ended.repeat(2)).any():
                found = teams.reset(options={"reset_mask": dict.fromkeys(actions, mask)})
                check(found, view.reset(options={"reset_mask": mask}))
    assert teams.closed
    assert teams.single_observation_space[team] == view.single_observation_space
    assert teams.observation_space[team] == view.observation_space
    assert statistics.return_queue[team] == view_statistics.return_queue
    assert statistics.game_count[team] == view_statistics.game_count > 10
    assert_same(normal.obs_rms[team].mean, view_normal.obs_rms.mean)
    assert (normal.obs_rms[team].mean != normal.obs_rms[other].mean).all()


def test_freezing_sharing_and_saving(tmp_path):
    first, second, third = (NormalizeObservation(sn.make_teams(two_teams)) for _ in range(3))
    first.reset(seed=0)
    first.step(first.action_space.sample())
    first.save(tmp_path / "all.json")
    second.load(tmp_path / "all.json")
    third.obs_rms = first.obs_rms
    first.update_running_mean = second.update_running_mean = third.update_running_mean = False
    assert first.update_running_mean == {"red": False, "blue": False}
    count, expected = first.obs_rms["red"].count, first.reset(seed=1)
    assert_same([second.reset(seed=1), third.reset(seed=1)], [expected] * 2)
    assert first.obs_rms["red"].count == count > 1

    view = NormalizeObservation(sn.make_teams(two_teams).view("red", {"blue": ones}))
    with pytest.raises(ValueError, match="red/observation"):
        view.load(tmp_path / "all.json")
    first.by_team["red"].save(tmp_path / "red.json")
    view.load(tmp_path / "red.json")
    assert view.obs_rms.count == count


def test_a_dict_is_dealt_to_every_team_or_refused():
    nested = spaces.Dict(x=spaces.Box(0, np.inf, (2,)))
    envs = NormalizeObservation(sn.make_teams(partial(two_teams, observation_space=nested)))
    for short in ({"red": False}, {"rde": False}):  # as one value for all, either would be true
        with pytest.raises(ValueError, match=r"each of the teams \['red', 'blue'\].*add"):
            envs.update_running_mean = short
    envs.update_running_mean = {"blue": True, "red": False}
    envs.reset(seed=0)
    assert envs.obs_rms["red"]["x"].count < 1 < envs.obs_rms["blue"]["x"].count
    envs.obs_rms = envs.obs_rms["blue"]
    assert envs.obs_rms["red"]["x"].count > 1


def test_a_users_subclass_may_take_an_env_of_teams_for_itself():
    class OfRed(NormalizeObservation):
        def __init__(self, teams):
            super().__init__(teams.view("red", {"blue": ones}))

    assert OfRed(sn.make_teams(two_teams)).reset(seed=0)[0].shape == (2, 2)
    assert "epsilon" in inspect.signature(NormalizeObservation).parameters


def test_nothing_is_bypassed(tmp_path):
    teams = sn.make_teams(two_teams, env_kwargs={"render_mode": "rgb_array"})
    wrapped = RecordEpisodeStatistics(teams)
    wrapped.reset(seed=0)
    teams.step(actions := teams.action_space.sample())
    refused = {
        "missed": partial(wrapped.step, actions),
        r"unwrapped\.view": lambda: wrapped.view,
        "cannot play alone": TeamsWrapper(teams, Doubling).by_team["blue"].reset,
        "freeze nothing": partial(setattr, wrapped, "update_running_mean", False),
        "no running statistics": partial(TeamsWrapper(teams, Doubling).save, tmp_path / "a.json"),
        "attribute 'return_queue'": lambda: NormalizeObservation(wrapped).return_queue,
        "a view": partial(TeamsWrapper, teams, wrappers.RecordVideo, tmp_path),
        "of its own": partial(TeamsWrapper, teams, lambda rows: Doubling(Doubling(rows))),
        "what make_teams gives": partial(TeamsWrapper, sn.make_vec(two_teams), Doubling),
    }
    for message, call in refused.items():
        with pytest.raises(sn.VecEnvError, match=message):
            call()
    assert teams.get_attr("steps") == (1,)
