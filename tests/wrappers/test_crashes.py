"""A game that crashes is neither logged nor scored, and its lost step counts nowhere."""

from functools import partial

import numpy as np
import pytest
from pettingzoo.classic import connect_four_v3
from pettingzoo.utils import BaseWrapper

import supersuit_next as sn
from supersuit_next import wrappers
from tests.reference import MODES, assert_same
from tests.toys import Toy
from tests.wrappers.test_video import steps_shown

RESTARTS = {"on_failure": "restart"}
RECORD = wrappers.RecordEpisodeStatistics


class Paid(Toy):
    """Red and blue are paid 1 for each of four steps. Action 3 of red breaks it."""

    def __init__(self):
        super().__init__(["red_0", "blue_0"], 4, render_mode="rgb_array")

    def step(self, actions):
        if actions["red_0"] == 3:
            raise RuntimeError("broken")
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, 1.0), *rest


class Breaker:
    """Plays 0, but breaks the first copy on its third call."""

    calls = 0

    def __call__(self, observations):
        self.calls += 1
        return np.where(np.arange(len(observations)) == 0, 3 * (self.calls == 3), 0)


def zeros(observations):
    return np.zeros(len(observations), int)


def play(envs, steps):
    """Yield each step's results, with `Breaker` choosing the actions."""
    policy, (observations, _) = Breaker(), envs.reset(seed=0)
    for _ in range(steps):
        yield (result := envs.step(policy(observations)))
        if envs.autoreset_mode.value == "Disabled" and envs.game_ended.any():
            envs.reset(options={"reset_mask": envs.game_ended[envs.row_copies]})
        observations = result[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("view", [False, True])
def test_statistics_have_only_whole_games(mode, view):
    base = (sn.make_teams if view else sn.make_vec)(Paid, 2, autoreset_mode=mode, **RESTARTS)
    envs = RECORD(base.view("red", zeros) if view else base)
    width = len(envs.possible_agents)
    rows = [row for *_, infos in play(envs, 8) for row in sn.unbatch_infos(infos, envs.num_envs)]
    assert sum("restarted" in row for row in rows) == width
    assert {(row["episode"]["r"], row["episode"]["l"]) for row in rows if "episode" in row} == {
        (4, 4)
    }
    assert sum("game" in row for row in rows) == envs.game_count > 1
    assert list(envs.return_queue) == list(envs.length_queue) == [4] * envs.episode_count
    assert list(envs.game_return_queue) == [4 * width] * envs.game_count
    assert envs.episode_count == width * envs.game_count


def test_so_have_those_of_teams_that_send_and_receive():
    envs = RECORD(sn.make_teams(Paid, 2, autoreset_mode="SameStep", **RESTARTS))
    envs.reset(seed=0)
    for action in (0, 0, 3, 0, 0, 0, 0):
        envs.send({"red": [action], "blue": [0]}, {"red": [1], "blue": [1]})
        envs.recv()
    for queues in (envs.return_queue, envs.game_length_queue):
        assert {team: list(queue) for team, queue in queues.items()} == {"red": [4], "blue": [4]}


def test_sb3_is_told_of_no_episode():
    envs = sn.sb3.make_vec(Paid, **RESTARTS)
    envs.reset()
    steps = [envs.step(np.full(2, action)) for action in (0, 3, 0, 0, 0, 0)]
    assert [dones[0] for _, _, dones, _ in steps] == [0, 1, 0, 0, 0, 1]
    assert [infos[0]["episode"]["l"] for *_, infos in steps if "episode" in infos[0]] == [4]


@pytest.mark.parametrize("mode", MODES)
def test_the_lost_step_is_no_action_and_no_frame(mode, tmp_path):
    class Counts(wrappers.MultiAgentVecWrapper):
        actions = lost = 0

        def _after_step(self, result, change):
            self.actions, self.lost = self.actions + change.acted, self.lost + change.lost
            return result

    counts = Counts(sn.make_vec(Paid, autoreset_mode=mode, **RESTARTS))
    with wrappers.RecordVideo(
        wrappers.FrameStackObservation(counts, 3), tmp_path / "a.gif"
    ) as envs:
        _, (before, *_), (last, *_, infos) = play(envs, 3)
    assert_same(np.stack(infos["final_obs"]) if mode == "SameStep" else last, before)
    assert (counts.actions.tolist(), counts.lost.tolist()) == ([2, 2], [1])
    assert steps_shown(tmp_path / "a.gif") == [0, 1, 2]


@pytest.mark.parametrize("kind", ["rows", "teams", "view", "opponent"])
def test_evaluate_plays_another_game_in_its_place(kind):
    teams = sn.make_teams(Paid, 2, **RESTARTS)
    envs, policy = {
        "rows": (sn.make_vec(Paid, 2, **RESTARTS), Breaker()),
        "teams": (teams, {"red": Breaker(), "blue": zeros}),
        "view": (teams.view("red", zeros), Breaker()),
        "opponent": (teams.view("blue", Breaker()), zeros),
    }[kind]
    result = sn.evaluate(envs, policy, 3, seed=0)
    for each in (result.returns, result.lengths, *(result.opponent_returns or {}).values()):
        assert (each == 4).all()
    assert result.restarted.tolist() == [True, False, False]
    assert result.seeds[0] == envs.get_attr("resets", 0)[0][-2][0] != 0
    assert "1 of the games took the place of one that crashed" in str(result)


class BreaksOnce(BaseWrapper):
    """Connect four, which raises on the move for which the iterator `fuse` gives True."""

    def __init__(self, fuse):
        super().__init__(connect_four_v3.env())
        self.burn = fuse

    def step(self, action):
        if action is not None and next(self.burn, False):
            raise RuntimeError("broken")
        super().step(action)


def first_legal(observations, action_masks):
    """When both play so, the first player wins on the 19th move."""
    return action_masks.argmax(axis=1)


def brittle_games(move, **options):
    fuse = iter([False] * move + [True])
    return sn.make_turn_based(partial(BreaksOnce, fuse), **options, **RESTARTS)


@pytest.mark.parametrize("move", [0, 1, 2, 19])
def test_turn_based_games_are_scored_only_if_whole(move):
    result = sn.evaluate(brittle_games(move), first_legal, 2, seed=0)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([[1, -1]] * 2, [19] * 2)
    pool = sn.OpponentPool([first_legal])
    seated = sn.evaluate(brittle_games(move).view("player_1", pool), first_legal, 2, seed=0)
    assert (seated.returns.tolist(), seated.lengths.tolist()) == ([[-1]] * 2, [9] * 2)
    assert result.restarted.tolist() == seated.restarted.tolist() == [move < 19, move == 19]
    assert (pool.wins[0], pool.draws[0], pool.losses[0]) == (0, 0, 2)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("move", [0, 1, 2, 19])
def test_a_seats_statistics_have_only_whole_games(move, mode):
    envs = RECORD(brittle_games(move, autoreset_mode=mode).view("player_1", first_legal))
    envs.reset(seed=0)
    for _ in range(22):
        envs.step(first_legal(None, envs.action_masks()))
    assert (list(envs.return_queue), list(envs.length_queue)) == ([-1, -1], [9, 9])
