"""Returns and lengths per agent episode, and totals per game and per team."""

import time
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import Change, Flags, StepResult
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.infos import InfoBatch, spread
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.states import State
from supersuit_next._policies.frozen.layers import no_preprocessing
from supersuit_next._resume.state_dict import Saved
from supersuit_next._vector.selection import team_columns
from supersuit_next.wrappers._base import AnyVectorEnv
from supersuit_next.wrappers._per_team import PerTeamWrapper, TeamRows


@no_preprocessing
class RecordEpisodeStatistics(PerTeamWrapper["_Recorder"]):
    """Reports each agent's episode when the agent finishes, and each game when it ends.

    `infos["episode"]` has Gymnasium's keys, in the rows that `infos["_episode"]` marks: `"r"`, the
    agent's reward while in the game, `"l"`, how many actions it took, and `"t"`, the seconds.
    Padding and reset steps are not counted, and an episode that `reset` cuts short is dropped. A
    reward on the step of an agent's birth is in its return, but that step is not in its length.

    `infos["game"]` has `"r"`, the total of all agents, `"l"`, the steps, `"t"`, and `"teams"`, a
    total for each team. They are in the first row of the copy, which `infos["_game"]` marks, so
    one mark is one game. On a view, the totals cover the viewed team. Both keys are at the top
    level of the infos, in SAME_STEP too.

    A game that is lost to a crash is neither reported nor counted, and nor are the episodes that
    were under way in it. Agents that had finished before the crash have been reported already.

    A turn-based game that ends before a view's first move is in the counts and the queues, with
    length 0. It has no step, and so is in no infos.

    Args:
        env: The vector env. With teams, each attribute below is a dict by team.
        buffer_length: How many of the latest episodes, and games, the queues keep.
        stats_key: The info key for episodes.
        game_key: The info key for games, or None to keep them out of the infos.
        teams: A mapping or function, as for `make_teams`. By default `red_0` is in `red`, and a
            view's agents are in its team.

    Attributes:
        stats_key: The info key for episodes.
        episode_count: How many agent episodes have finished.
        return_queue: The returns of the latest of them.
        length_queue: Their lengths.
        time_queue: Their seconds.
        episode_returns: Each row's return so far, or 0 if its agent is not in the game.
        episode_lengths: Likewise, its length.
        episode_start_times: When each row's latest episode began, by `time.perf_counter`.
        game_count: How many games have ended.
        game_return_queue: The totals of the latest of them.
        game_length_queue: Their lengths.
        team_return_queues: Each team's totals in them.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        buffer_length: int = 100,
        stats_key: str = "episode",
        *,
        game_key: str | None = "game",
        teams: TeamRule | None = None,
    ) -> None:
        super().__init__(env)
        keep = count("buffer_length", buffer_length, least=0)
        if stats_key == game_key:
            raise VecEnvValueError(f"stats_key and game_key are both {stats_key!r}. Change one.")

        def make(rows: TeamRows) -> _Recorder:
            own = dict.fromkeys(rows.agents, rows.name) if rows.name else self._handle.grouping
            return _Recorder(rows, keep, stats_key, game_key, own if teams is None else teams)

        self._make_parts(make)


class _Recorder(Saved):
    """Records one team's episodes and games."""

    def __init__(
        self, team: TeamRows, keep: int, stats_key: str, game_key: str | None, rule: TeamRule | None
    ) -> None:
        self.stats_key, self._game_key = stats_key, game_key
        self._teams = team_columns(team.agents, rule)
        self._width, rows, copies = len(team.agents), team.num_rows, team.num_copies
        self._num_rows, self._num_copies = rows, copies

        self.episode_count = 0
        self.return_queue: deque[float] = deque(maxlen=keep)
        self.length_queue: deque[int] = deque(maxlen=keep)
        self.time_queue: deque[float] = deque(maxlen=keep)
        self.episode_returns = np.zeros(rows)
        self.episode_lengths = np.zeros(rows, np.int64)
        self.episode_start_times = np.zeros(rows)

        self.game_count = 0
        self.game_return_queue: deque[float] = deque(maxlen=keep)
        self.game_length_queue: deque[int] = deque(maxlen=keep)
        self.team_return_queues: dict[str, deque[float]] = {
            team: deque(maxlen=keep) for team in self._teams
        }
        self._game_returns = np.zeros(rows)  # of the finished episodes: an agent may have several
        self._game_lengths = np.zeros(copies, np.int64)
        self._game_start_times = np.full(copies, time.perf_counter())

    def _save_attributes(self) -> State:
        now = time.perf_counter()  # another process has another clock, so ages are saved
        return {
            "episode_count": self.episode_count,
            "return_queue": self.return_queue,
            "length_queue": self.length_queue,
            "time_queue": self.time_queue,
            "episode_returns": self.episode_returns,
            "episode_lengths": self.episode_lengths,
            "game_count": self.game_count,
            "game_return_queue": self.game_return_queue,
            "game_length_queue": self.game_length_queue,
            "team_return_queues": self.team_return_queues,
            "game_returns": self._game_returns,
            "game_lengths": self._game_lengths,
            "seconds": [now - self.episode_start_times, now - self._game_start_times],
        }

    def _load_attributes(self, saved: State) -> None:
        self.episode_count, self.game_count = saved["episode_count"], saved["game_count"]
        self.return_queue, self.length_queue = saved["return_queue"], saved["length_queue"]
        self.time_queue, self.team_return_queues = saved["time_queue"], saved["team_return_queues"]
        self.episode_returns = saved["episode_returns"]
        self.episode_lengths = saved["episode_lengths"]
        self.game_return_queue = saved["game_return_queue"]
        self.game_length_queue = saved["game_length_queue"]
        self._game_returns, self._game_lengths = saved["game_returns"], saved["game_lengths"]
        now = time.perf_counter()
        self.episode_start_times, self._game_start_times = (now - age for age in saved["seconds"])

    def _settings(self) -> State:
        keys = {"stats_key": self.stats_key, "game_key": self._game_key}
        return {**keys, "buffer_length": self.return_queue.maxlen, "teams": self._teams}

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        dropped = change.started | ~(change.live | change.waits)
        self.episode_returns[dropped] = self.episode_lengths[dropped] = 0
        self.episode_start_times[change.started] = time.perf_counter()
        self._begin_games(change)
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        _, rewards, _, _, infos = result
        earned, any_started = change.played, any_set(change.started)
        if any_started:  # an agent that is born in mid-game may be paid on that step
            earned = earned | (change.started > change.began.repeat(self._width))
        self.episode_returns[change.rows] += np.where(earned, rewards, 0)
        self.episode_lengths[change.rows] += change.acted
        self._game_lengths[change.copies] += 1
        if any_set(change.finished):
            dropped = np.arange(self._num_rows)[change.rows][change.repeated]
            self.episode_returns[dropped] = self.episode_lengths[dropped] = 0
            if (whole := change.finished > change.repeated).any():
                self._end_episodes(infos, change, whole)
        if any_started:
            starting = np.arange(self._num_rows)[change.rows][change.started]
            self.episode_start_times[starting] = time.perf_counter()
        # A view of one team can see a game end, or begin, with none of its own rows in it.
        if any_set(whole := change.ended > change.lost):
            self._end_games(infos, change, whole)
        if any_set(change.began):
            self._begin_games(change)
        return result

    def _end_episodes(self, infos: InfoBatch, change: Change, finished: Flags) -> None:
        rows = np.arange(self._num_rows)[change.rows][finished]
        returns, lengths = self.episode_returns[rows], self.episode_lengths[rows]
        seconds = np.round(time.perf_counter() - self.episode_start_times[rows], 6)
        self._game_returns[rows] += returns
        self.episode_returns[rows] = self.episode_lengths[rows] = 0
        self.episode_count += len(rows)
        self.return_queue.extend(returns.tolist())
        self.length_queue.extend(lengths.tolist())
        self.time_queue.extend(seconds.tolist())
        values = {"r": returns, "l": lengths, "t": seconds}
        _report(infos, "stats_key", self.stats_key, values, finished)

    def _end_games(self, infos: InfoBatch, change: Change, ended: Flags) -> None:
        copies = np.arange(self._num_copies)[change.copies][ended]
        returns = self._game_returns.reshape(-1, self._width)[copies]
        totals, lengths = returns.sum(axis=1), self._game_lengths[copies]
        teams = {team: returns[:, columns].sum(axis=1) for team, columns in self._teams.items()}
        self.game_count += len(totals)
        self.game_return_queue.extend(totals.tolist())
        self.game_length_queue.extend(lengths.tolist())
        for team, queue in self.team_return_queues.items():
            queue.extend(teams[team].tolist())
        if self._game_key is not None:
            first_rows = np.zeros_like(change.live)
            first_rows[:: self._width] = ended
            seconds = np.round(time.perf_counter() - self._game_start_times[copies], 6)
            values = {"r": totals, "l": lengths, "t": seconds, "teams": teams}
            _report(infos, "game_key", self._game_key, values, first_rows)

    def _count_unplayed(self, change: Change) -> None:
        for game in change.unplayed:
            if game.lost:
                continue
            self.episode_count += 1
            self.game_count += 1
            totals = self.return_queue, self.game_return_queue, *self.team_return_queues.values()
            for queue in totals:
                queue.append(game.reward)
            self.length_queue.append(0)
            self.game_length_queue.append(0)
            self.time_queue.append(0.0)

    def _begin_games(self, change: Change) -> None:
        self._count_unplayed(change)
        began = np.arange(self._num_copies)[change.copies][change.began]
        self._game_returns.reshape(-1, self._width)[began] = self._game_lengths[began] = 0
        self._game_start_times[began] = time.perf_counter()


def _report(infos: InfoBatch, argument: str, key: str, values: dict[str, Any], rows: Flags) -> None:
    if key in infos or f"_{key}" in infos:
        raise VecEnvValueError(
            f"RecordEpisodeStatistics reports under the info key {key!r}, but the env or another "
            f"wrapper already uses it. Rename the env's key, or pass another {argument}. In place "
            'of sb3.make_vec, sb3.SB3VecEnv(make_vec(..., autoreset_mode="SameStep")) adds no key.'
        )
    infos[key], infos[f"_{key}"] = _spread(values, rows), rows


def _spread(values: dict[str, Any] | NDArray[Any], rows: Flags) -> InfoBatch | NDArray[Any]:
    """Values for the marked rows, as arrays that are 0 in the others."""
    if isinstance(values, dict):
        return InfoBatch({key: _spread(value, rows) for key, value in values.items()})
    return spread(values, rows, len(rows))
