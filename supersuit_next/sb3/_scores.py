"""SB3's scores over rows: the episodes that it logs, and those that `evaluate_policy` averages."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped

from supersuit_next.sb3._steps import Rows

_MOST_TEAMS_PRINTED = 8  # a game whose agents have unrelated names has a team for each


def is_monitored(env: VecEnv) -> bool:
    """Whether its infos report episodes."""
    return is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]


def log_teams(model: Any) -> None:
    """Record each team's part of the episodes behind `ep_rew_mean` and `ep_len_mean`."""
    by_team: dict[str, list[tuple[float, int]]] = {}
    for episode in model.ep_info_buffer or ():
        if "team" in episode:
            by_team.setdefault(episode["team"], []).append((episode["r"], episode["l"]))
    exclude = "stdout" if len(by_team) > _MOST_TEAMS_PRINTED else None
    for team, episodes in by_team.items():
        section = f"team_{team.replace('/', '_')}"
        mean_return, mean_length = np.mean(episodes, axis=0).tolist()
        model.logger.record(f"{section}/ep_rew_mean", mean_return, exclude)
        model.logger.record(f"{section}/ep_len_mean", mean_length, exclude)


def evaluate_policy(
    rows: Rows,
    model: Any,
    env: VecEnv,
    n_eval_episodes: int,
    deterministic: bool,
    render: bool,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None,
    reward_threshold: float | None,
    return_episode_rewards: bool,
    warn: bool,
    use_masking: bool = False,
) -> Any:
    """SB3's function, or sb3-contrib's, in which all agents of a game count alike.

    Each row of a copy gives the same number of episodes, or as many as it has had once the copy has
    played that number of games. The locals have SB3's names, because `callback` gets them.
    """
    is_monitor_wrapped = is_monitored(env)
    if warn and not is_monitor_wrapped:
        warnings.warn(
            "The evaluation env reports no episodes, so the returns are sums of rewards that "
            "wrappers may have changed. Put wrappers.RecordEpisodeStatistics under the adapter.",
            stacklevel=4,
        )
    observations, states, n_envs = env.reset(), None, env.num_envs
    tally = _Tally(rows, n_eval_episodes)
    episode_rewards, episode_lengths = tally.returns, tally.lengths
    episode_counts, episode_count_targets = tally.counts, tally.targets
    current_rewards, current_lengths = np.zeros(n_envs), np.zeros(n_envs, int)
    episode_starts = np.ones(n_envs, np.bool_)
    while (wanted := tally.wanted()).any():
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if use_masking else {}
        actions, new_states = model.predict(
            observations,
            state=states,
            episode_start=episode_starts,
            deterministic=deterministic,
            **masks,
        )
        waited = rows.last_step.waits
        new_observations, rewards, dones, infos = env.step(actions)
        step = rows.last_step
        if states is not None and waited.any():  # a waiting agent's memory stands still
            pairs = zip(states, new_states, strict=True)
            new_states = tuple(np.where(waited[:, None], old, new) for old, new in pairs)
        episode_starts = (episode_starts > step.chose) | dones
        current_rewards += np.where(step.earned, rewards, 0)
        current_lengths += step.acted
        for i in np.flatnonzero(wanted & step.played).tolist():
            reward, done, info = rewards[i], dones[i], infos[i]
            if callback is not None:
                callback(locals(), globals())
            if done and not is_monitor_wrapped:
                tally.add(i, current_rewards[i], current_lengths[i])
            elif done and "episode" in info:
                tally.add(i, info["episode"]["r"], info["episode"]["l"])
        current_rewards[dones] = current_lengths[dones] = 0
        tally.count_games()
        observations, states = new_observations, new_states
        if render:
            env.render()
    mean_reward, std_reward = np.mean(episode_rewards), np.std(episode_rewards)
    if reward_threshold is not None and not mean_reward > reward_threshold:
        raise AssertionError(  # as SB3 does
            f"The mean reward, {mean_reward:.2f}, is below threshold {reward_threshold:.2f}."
        )
    if return_episode_rewards:
        return episode_rewards, episode_lengths
    return mean_reward, std_reward


class _Tally:
    """The episodes of an evaluation whose env has just been reset, and the rows that owe more."""

    def __init__(self, rows: Rows, episodes: int) -> None:
        self._rows, self._width = rows, rows.width
        games, copies = math.ceil(episodes / self._width), len(rows.last_step.live) // self._width
        self.targets = ((games + np.arange(copies)) // copies).repeat(self._width)
        self.counts, self._games = np.zeros_like(self.targets), np.zeros_like(self.targets)
        self.returns: list[Any] = []
        self.lengths: list[Any] = []
        self.count_games()

    def wanted(self) -> NDArray[np.bool_]:
        wanted: NDArray[np.bool_] = np.maximum(self.counts, self._games) < self.targets
        return wanted

    def add(self, row: int, total: Any, length: Any) -> None:
        self.returns.append(total)
        self.lengths.append(length)
        self.counts[row] += 1

    def count_games(self) -> None:
        """Count the games that have just ended, and add those that the learner never moved in."""
        step = self._rows.last_step
        # A lone agent may be in a Monitor whose episodes last for several games, as in Atari.
        self._games += step.ended if self._width > 1 else step.ended > step.played
        for game in step.unplayed:
            if self.wanted()[game.copy]:
                self.add(game.copy, game.reward, 0)


class Ragged(list[Any]):
    """Lists that NumPy can save though their lengths differ: it fills the shorter ones with NaN."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        longest = max(map(len, self), default=0)
        return np.array([[*each, *[np.nan] * (longest - len(each))] for each in self], dtype)
