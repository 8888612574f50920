"""`make_teams`: a batch per team, each equal to the plain loop's rows."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import MODES, assert_rows, later_seed
from tests.toys import Toy
from tests.vector.teams.envs import AGENTS, TEAMS, three_teams, two_teams
from tests.vector.teams.loop import Loop, expected_rows, follow, team_batches


@pytest.mark.parametrize("mode", MODES)
def test_rows_and_states_equal_the_loop(backend, mode):
    with sn.make_teams(three_teams, 3, autoreset_mode=mode, with_state=True, **backend) as teams:
        games = follow(teams, three_teams, 40)
        assert all(game.games > 2 and game.early_deaths and game.births for game in games)
        follow_first_ready(teams)


def follow_first_ready(teams):
    teams.reset(seed=1)
    loop = Loop(teams, three_teams)
    actions = teams.action_space.sample()
    loop.step(team_batches(teams, actions))
    teams.send(actions)
    for _ in range(4 if teams.autoreset_mode.value == "Disabled" else 30):
        *result, rows = teams.recv(1)
        copies = teams.row_copies["judge"][rows["judge"]]
        for arguments in expected_rows(loop, result, copies):
            assert_rows(*arguments)
        if teams.autoreset_mode.value == "Disabled" and loop.over()[copies].all():
            break
        actions = {team: batch[rows[team]] for team, batch in teams.action_space.sample().items()}
        loop.step(team_batches(teams, actions), copies)
        teams.send(actions, rows)


def test_sticky_flags():
    with sn.make_teams(three_teams, 2, done_signal="sticky") as teams:
        assert all(game.early_deaths for game in follow(teams, three_teams, 25, sticky=True))


def test_describes_each_team():
    with sn.make_teams(three_teams, 2, env_kwargs={"render_mode": "rgb_array"}) as teams:
        assert list(teams.teams.items()) == list(TEAMS.items())
        assert teams.possible_agents == AGENTS
        assert teams.num_envs == {"red": 4, "blue": 6, "judge": 2}
        assert teams.row_agents["red"] == ["red_0", "red_1"] * 2
        assert teams.row_copies["blue"].tolist() == [0, 0, 0, 1, 1, 1]
        assert teams.single_action_space["judge"] == spaces.Discrete(2)
        assert list(teams.action_space) == list(teams.single_observation_space) == list(TEAMS)
        assert teams.reset(seed=0)[0] in teams.observation_space
        assert [frame.shape for frame in teams.render()] == [(16, 16, 3)] * 2
        assert "'blue': 6" in repr(teams)
    assert teams.closed


@pytest.mark.parametrize(
    "rule",
    [
        {"red_0": "a", "red_1": "b", "blue_0": "a", "blue_1": "b"},
        {"b": ["blue_1", "red_1"], "a": ["red_0", "blue_0"]},
        lambda agent: "ab"[int(agent[-1])],
    ],
)
def test_own_teams(rule):
    with sn.make_teams(two_teams, 2, teams=rule) as teams:
        assert teams.teams == {"a": ["red_0", "blue_0"], "b": ["red_1", "blue_1"]}
        assert all(game.games for game in follow(teams, two_teams, 12))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (["red", "blue"], "a dict from agent to team"),
        ({"red_0": "a"}, r"each of \['red_0', 'red_1', 'blue_0', 'blue_1'\]"),
        ({"a": ["green_0"]}, r"no such agent.*\['red_0'"),
        (lambda agent: None, "a team name"),
    ],
)
def test_bad_teams(rule, message):
    with pytest.raises(sn.VecEnvError, match=message):
        sn.make_teams(two_teams, teams=rule)


def test_unequal_spaces_name_the_cures():
    with pytest.raises(ValueError, match=r"pad=True.*make_teams"):
        sn.make_vec(three_teams)
    with pytest.raises(ValueError, match=r"pad=True.*split team 'all'"):
        sn.make_teams(three_teams, teams=lambda agent: "all")


def test_padding_stays_within_teams():
    sizes = {"a_0": 2, "a_1": 3, "b_0": 5}
    factory = partial(Toy, sizes, action_space={a: spaces.Discrete(n) for a, n in sizes.items()})
    with sn.make_teams(factory, 2, pad=True) as teams:
        teams.reset(seed=0)
        masks = teams.action_masks([1])
    assert masks["a"].tolist() == [[True, True, False], [True] * 3]
    assert masks["b"].tolist() == [[True] * 5]


def test_masks_of_some_teams():
    with sn.make_teams(three_teams, 2) as teams:
        teams.reset(seed=0)
        masks = teams.action_masks(teams=["judge", "red"])
        assert {team: mask.shape for team, mask in masks.items()} == {
            "judge": (2, 2),
            "red": (4, 4),
        }
        with pytest.raises(TypeError, match=r"teams=\['red', 'judge'\]"):
            teams.action_masks()
        with pytest.raises(ValueError, match=r"\['red', 'blue', 'judge'\], got 'green'"):
            teams.action_masks(teams=["green"])


def test_refused_calls_change_nothing():
    with sn.make_teams(three_teams, 2, env_kwargs={"lives": None}) as teams:
        teams.reset(seed=0)
        good = teams.action_space.sample()
        rows = {team: np.flatnonzero(copies == 0) for team, copies in teams.row_copies.items()}
        selected = {team: copies == 0 for team, copies in teams.row_copies.items()}
        refused = {
            r"teams \['red', 'blue', 'judge'\], got \[0": partial(teams.step, [0] * 12),
            r"add \['blue', 'judge'\]": partial(teams.step, {"red": good["red"]}),
            r"drop \['green'\]": partial(teams.step, {**good, "green": 0}),
            r"team 'judge' to be of shape \(2,\)": partial(teams.step, {**good, "judge": [0]}),
            "same copies": partial(teams.send, good, {**rows, "judge": [1]}),
            "reset_mask to be a dict": partial(teams.reset, options={"reset_mask": [True] * 12}),
            "only be reset whole": partial(
                teams.reset, options={"reset_mask": {**selected, "judge": np.zeros(2, bool)}}
            ),
            "make_teams again": partial(pickle.dumps, teams),
            "neither cloned": partial(copy.deepcopy, teams),
        }
        for message, call in refused.items():
            with pytest.raises(sn.VecEnvError, match=message):
                call()
        assert teams.get_attr("steps") == (0, 0)
        teams.step(good)
        teams.reset(options={"reset_mask": selected, "level": 2})
        second = later_seed(0, 0, 1), {"level": 2}
        assert [resets[1:] for resets in teams.get_attr("resets")] == [[second], []]
