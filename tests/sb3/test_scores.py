"""What SB3 logs, and what its `evaluate_policy` and `EvalCallback` report."""

import inspect
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_tag_v4
from pettingzoo.classic import leduc_holdem_v4
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger, configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import supersuit_next as sn
from tests.sb3.relay import Diary, Relay, relay
from tests.sb3.test_experience import make, one_dies
from tests.sb3.toys import Masked
from tests.toys import Toy

pytestmark = pytest.mark.filterwarnings("ignore:.*(mini-batch)")


def first_legal(observations, action_masks=None, **_):
    masks = np.ones((len(observations), 1)) if action_masks is None else action_masks
    return masks.argmax(axis=1), None


STEADY = SimpleNamespace(predict=first_legal)


class Dumps(KVWriter, list):
    def write(self, key_values, key_excluded, step=0):
        self.append(dict(key_values))


def logs_of(model, steps):
    model.set_logger(Logger(None, [dumps := Dumps()]))
    model.learn(steps).dump_logs()
    return dumps[-1]


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_each_teams_return_and_length_are_logged(algorithm):
    envs, diary = relay()
    logs = logs_of(make(algorithm, envs), 240)
    for team, section in [("red", "team_red"), ("blue", "team_blue"), ("", "rollout")]:
        own = [each[1:] for each in diary.episodes() if each[0].startswith(team)]
        found = [logs[f"{section}/ep_rew_mean"], logs[f"{section}/ep_len_mean"]]
        assert found == pytest.approx(np.mean(own, axis=0))


def test_every_team_is_logged_even_if_sb3s_window_is_less_than_a_game(tmp_path, capsys):
    envs = sn.sb3.make_vec(partial(simple_tag_v4.parallel_env, max_cycles=2), pad=True)
    model = make(PPO, envs, stats_window_size=1)
    model.set_logger(configure(str(tmp_path), ["stdout", "csv"]))
    model.learn(16).logger.close()
    header = (tmp_path / "progress.csv").read_text()
    assert "team_adversary/ep_rew_mean" in header and "team_agent/ep_len_mean" in header
    assert "team_adversary/" in capsys.readouterr().out


def test_the_window_may_be_endless():
    model = make(PPO, sn.sb3.make_vec(Toy), stats_window_size=None)
    assert len(model.learn(60).ep_info_buffer) == 12


def test_a_rule_for_team_rewards_names_the_teams():
    sides = {"left": ["agent_0", "agent_2"], "right": ["agent_1"]}
    logs = logs_of(make(PPO, sn.sb3.make_vec(Toy, team_reward=sides)), 24)
    assert logs["team_left/ep_len_mean"] == logs["team_right/ep_len_mean"] == 5


def test_one_team_has_no_section_of_its_own():
    assert not any("team" in key for key in logs_of(make(PPO, sn.sb3.make_vec(Toy)), 24))


def leduc():
    games = sn.make_turn_based(leduc_holdem_v4, 2, autoreset_mode="SameStep")
    rows = sn.wrappers.RecordEpisodeStatistics(games.view("player_1", sn.RandomPolicy(seed=0)), 999)
    (envs := sn.sb3.SB3VecEnv(rows)).seed(0)
    return envs, rows


def test_games_that_end_before_the_learners_first_move_are_logged():
    envs, rows = leduc()
    model = make(PPO, envs, n_steps=20, stats_window_size=999).learn(40)
    for _ in range(3):
        model.learn(40, reset_num_timesteps=False)
    found = sorted((episode["r"], episode["l"]) for episode in model.ep_info_buffer)
    assert found == sorted(zip(rows.return_queue, rows.length_queue, strict=True))
    assert 0 in rows.length_queue


def test_games_that_end_before_the_learners_first_move_are_scored():
    envs, _ = leduc()
    model = SimpleNamespace(predict=lambda seen, **rest: first_legal(seen["observation"], **rest))
    returns, lengths = evaluate_masked(model, envs, 40, return_episode_rewards=True)
    assert len(returns) == 40 and 0 in lengths
    assert all(total > 0 for total, length in zip(returns, lengths, strict=True) if length == 0)


@pytest.mark.parametrize("evaluate", [evaluate_policy, evaluate_masked])
@pytest.mark.parametrize(("asked", "games"), [(1, 1), (3, 2), (8, 4)])
def test_every_agent_of_a_game_is_scored(evaluate, asked, games):
    _, lengths = evaluate(STEADY, sn.sb3.make_vec(one_dies, 3), asked, return_episode_rewards=True)
    assert sorted(lengths) == [2] * games + [6] * games


@pytest.mark.parametrize("is_recorded", [True, False])
def test_scores_are_of_whole_episodes_and_memory_lasts_for_one(is_recorded):
    diary = Diary()
    options = {"split_agents": True, "on_failure": "restart", "autoreset_mode": "SameStep"}
    rows = sn.make_vec(lambda: Relay(diary, crashes=True), 1, **options)
    envs = sn.sb3.SB3VecEnv(sn.wrappers.RecordEpisodeStatistics(rows) if is_recorded else rows)
    envs.seed(1)
    remembered = {}

    def count(observations, state, episode_start, **_):
        memory = (0 if state is None else state[0]) * ~episode_start[None, :, None] + 1
        remembered.update(zip(observations[:, 0].tolist(), memory.ravel(), strict=True))
        return np.zeros(len(observations), int), (memory,)

    model = SimpleNamespace(predict=count)
    found = evaluate_policy(model, envs, 18, return_episode_rewards=True, warn=False)
    by_agent = [[x[1:] for x in diary.episodes() if x[0] == a][:6] for a in Relay.possible_agents]
    assert sorted(zip(*found, strict=True)) == sorted(x for own in by_agent for x in own)
    assert all(remembered[key] == len(choice.so_far) for key, choice in diary.whole().items())
    assert diary.has_crash


def test_masks_reach_sb3_contribs_function():
    assert evaluate_masked(STEADY, sn.sb3.make_vec(partial(Masked, "info"), 2), 6)[0] > 0


def test_an_agent_that_never_joins_is_left_out():
    envs = sn.sb3.make_vec(partial(Toy, lives={"agent_2": (99, None)}))
    assert evaluate_policy(STEADY, envs, 6, return_episode_rewards=True)[1] == [5] * 4


def test_a_lone_agent_is_scored_by_its_monitors_episodes_and_not_by_games():
    class Lives(gymnasium.Wrapper):
        """Shows each step as a game, and resets the env only after its fourth."""

        steps = 0

        def reset(self, **arguments):
            return self.env.reset(**arguments) if self.steps % 4 == 0 else (self.seen, {})

        def step(self, action):
            self.steps += 1
            self.seen, reward, _, _, info = self.env.step(action)
            return self.seen, reward, True, False, info

    envs = sn.sb3.make_vec(lambda: Lives(Monitor(gymnasium.make("CartPole-v1", 4))))
    assert evaluate_policy(STEADY, envs, 2, return_episode_rewards=True)[1] == [4, 4]


def test_eval_callback_logs_evaluations_with_different_numbers_of_episodes(tmp_path):
    class Reserve(Toy):
        def reset(self, seed=None, options=None):
            self.lives = {"agent_2": (99 * (len(self.resets) > 1), None)}
            return super().reset(seed, options)

    success = partial(Reserve, info=lambda env, agent: {"is_success": agent == "agent_0"})
    callback = EvalCallback(sn.sb3.make_vec(success), None, None, 1, 4, str(tmp_path), verbose=0)
    make(PPO, sn.sb3.make_vec(Toy)).learn(24, callback)
    with np.load(tmp_path / "evaluations.npz") as saved:
        np.testing.assert_equal(saved["ep_lengths"], [[5, 5, 5], [5, 5, np.nan]])
        np.testing.assert_equal(saved["successes"], [[1, 0, 0], [1, 0, np.nan]])
        assert callback.last_mean_reward == pytest.approx(np.nanmean(saved["results"][1]))


def test_the_threshold_and_the_warning_are_kept():
    bare = sn.sb3.SB3VecEnv(sn.make_vec(Toy, autoreset_mode="SameStep"))
    with (
        pytest.warns(UserWarning, match="RecordEpisodeStatistics") as caught,
        pytest.raises(AssertionError, match="below threshold"),
    ):
        evaluate_policy(model=STEADY, env=bare, reward_threshold=1e9)
    assert caught[0].filename == __file__


def test_other_envs_get_sb3s_own_function():
    envs = DummyVecEnv([lambda: Monitor(gymnasium.make("CartPole-v1", 3))] * 2)
    assert evaluate_policy(STEADY, envs, 3, return_episode_rewards=True) == ([3] * 3, [3] * 3)
    assert "n_eval_episodes" in inspect.signature(evaluate_policy).parameters
    # It is still the function that a script imported before it imported this library.
    assert evaluate_policy.__globals__ is vars(evaluation)
