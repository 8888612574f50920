"""`episode_starts` and `game_truncated` say what a plain loop knows."""

from functools import partial

import numpy as np
import pytest

import supersuit_next as sn
from tests.policies.envs import Duel
from tests.reference import MODES
from tests.vector.teams.envs import two_teams
from tests.vector.teams.loop import Loop, team_batches
from tests.wrappers.loops import RAGGED, play


@pytest.mark.parametrize(
    ("mode", "signal"), [*((m, "once") for m in MODES), ("NextStep", "sticky")]
)
def test_they_equal_the_loop(backend, mode, signal):
    with sn.make_vec(RAGGED, 4, autoreset_mode=mode, done_signal=signal, **backend) as envs:
        fresh, live, endings = np.zeros(12, bool), np.zeros(12, bool), set()
        for call in play(envs, RAGGED, 100, sticky=signal == "sticky"):
            before, live = live, np.array([row.live for row in call.rows])
            fresh = live & (call.began.repeat(3) | (~before if call.stepped else fresh))
            assert envs.episode_starts.tolist() == fresh.tolist()
            cut_off = np.array([row.truncated for row in call.rows]).reshape(4, 3).any(axis=1)
            assert envs.game_truncated.tolist() == (cut_off & call.ended).tolist()
            endings.update(envs.game_truncated[envs.game_ended].tolist())
    assert endings == {True, False}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_teams_under_send(mode):
    with sn.make_teams(two_teams, 3, autoreset_mode=mode) as teams:
        teams.reset(seed=0)
        loop, rows, cut_off = Loop(teams, two_teams), np.arange(6), 0
        for _ in range(90):
            actions = dict.fromkeys(teams.teams, np.zeros(len(rows), int))
            loop.step(team_batches(teams, actions), np.unique(rows // 2))
            teams.send(actions, dict.fromkeys(actions, rows))
            rows = teams.recv(1).rows["red"]
            game = loop.games[rows[0] // 2]
            for team, agents in teams.teams.items():
                born = [a in game.live and game.env.t == game.env.spans[a][0] for a in agents]
                assert teams.episode_starts[team][rows].tolist() == born
            expected = any(row.truncated for row in game.rows.values())
            assert np.flatnonzero(teams.game_truncated).tolist() == [rows[0] // 2] * expected
            cut_off += expected
    assert cut_off > 3


def test_a_game_that_ends_by_itself_on_its_last_step_was_not_cut_off():
    class Both(Duel):
        def step(self, actions):
            observations, rewards, _, truncated, infos = super().step(actions)
            return observations, rewards, truncated, truncated, infos

    with sn.make_vec(partial(Both, length=1)) as envs:
        envs.reset(seed=0)
        assert envs.step([0] * 4)[3].all()
        assert (envs.game_ended.tolist(), envs.game_truncated.tolist()) == ([True], [False])
