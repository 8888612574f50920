"""Policies and scores where agents wait, or finish together."""

from functools import partial

import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecFrameStack

import supersuit_next as sn
from supersuit_next.wrappers import FrameStackObservation
from tests.shard.test_together import PaysEveryone
from tests.shard.test_waiting import Named, waits


class Counting:
    """A recurrent model, which notes what each acting row sees and how often it has acted."""

    def __init__(self):
        self.notes = []

    def predict(self, observations, state, episode_start, agent_mask, row_agents):
        count = (0 if state is None else state[0]) * ~episode_start[None] + 1
        for row in np.flatnonzero(agent_mask):
            if row_agents[row] == "o":
                self.notes.append((observations[row].ravel().tolist(), count[0, row]))
        return np.zeros(len(observations), int), (count,)


@pytest.mark.parametrize("finish", ["alone", "together"])
def test_an_agent_keeps_its_memory_and_frames_while_it_waits(finish):
    options = {"split_agents": True, "finish": finish}
    stacked = FrameStackObservation(sn.make_vec(waits, **options), 3)
    frozen = sn.FrozenPolicy(Counting(), stacked)
    expected = [([1, 1, 1], 1), ([1, 1, 4], 2)] * 2

    sn.evaluate(stacked, model := Counting(), 2)
    assert model.notes == expected
    for opponent in (frozen, sn.OpponentPool([frozen])):
        frozen.policy.notes.clear()
        sn.evaluate(sn.make_teams(waits, **options).view("x", opponent), sn.RandomPolicy(), 2)
        assert frozen.policy.notes == expected


def test_sb3s_frame_stack_is_carried_through_a_wait():
    envs = VecFrameStack(sn.sb3.make_vec(waits, split_agents=True), 3)
    seen = [envs.reset(), *(envs.step(np.zeros(2, int))[0] for _ in range(3))]
    frozen = sn.FrozenPolicy(Counting(), envs)
    sn.evaluate(sn.make_vec(waits, split_agents=True), frozen, 1)
    expected = [seen[0][1].tolist(), seen[3][1].tolist()]
    assert [frames for frames, _ in frozen.policy.notes] == expected == [[0, 0, 1], [0, 1, 4]]


def test_scores_include_what_is_paid_while_waiting_and_an_ending_while_waiting():
    game = partial(Named, ["xo", "x", "x"], [{}, {"x": 2, "o": 1}, {"o": 2}])
    result = sn.evaluate(sn.make_vec(game, split_agents=True), sn.RandomPolicy(), 2)
    assert result.returns.tolist() == [[2, 3]] * 2
    assert result.last_steps.tolist() == [[2, 2]] * 2
    pool = sn.OpponentPool([sn.RandomPolicy()])
    for team, outcome in (("x", -1), ("o", 1)):
        view = sn.make_teams(game, split_agents=True).view(team, pool)
        assert sn.evaluate(view, sn.RandomPolicy(), 1).outcomes[team] == outcome
    assert (pool.wins, pool.draws, pool.losses) == (1, 0, 1)


@pytest.mark.parametrize("options", [{"finish": "together"}, {"team_reward": True}])
def test_scores_include_what_the_fallen_are_paid(options):
    lives = {"red_0": (0, 1), "red_1": (0, 2), "blue_0": (0, 3), "blue_1": (0, None)}
    game, pool = partial(PaysEveryone, list(lives), 5, lives), sn.OpponentPool([sn.RandomPolicy()])
    teams = sn.make_teams(game, **options)
    result = sn.evaluate(teams.view("red", pool), sn.RandomPolicy(), 1, seed=0)
    whole = sn.evaluate(teams, sn.RandomPolicy(), 1, seed=0)
    assert result.returns.sum() == whole.team_returns["red"] > 70  # seven steps pay the fallen 10
    assert result.opponent_returns["blue"] == whole.team_returns["blue"]
    assert result.lengths == 5 and pool.wins == 1
    assert whole.last_steps.tolist() == [[5] * 4]
