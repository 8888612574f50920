"""The loop of an evaluation, and the wrapper that keeps its score."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from supersuit_next._api.interface import autoreset_suspended, policy_runner
from supersuit_next._api.policies.players import Policy
from supersuit_next._api.vector_env import MultiAgentVecEnv, Seed, StepResult
from supersuit_next._data.infos import InfoBatch
from supersuit_next._data.layout import TeamRule
from supersuit_next._evaluate.results import Evaluation
from supersuit_next._evaluate.stack import Stack
from supersuit_next._util.arguments import brief, choose, count, number
from supersuit_next._util.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._util.options import ResetOptions
from supersuit_next._util.seeding import per_copy, seed_array
from supersuit_next.wrappers._base import AnyVectorEnv, Change, Flags, MultiAgentVecWrapper, nearest
from supersuit_next.wrappers._statistics import team_columns

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_BAR_WIDTH = 30


def evaluate(
    envs: AnyVectorEnv | VecEnv,
    policy: Policy,
    episodes: int = 10,
    *,
    seed: Seed = None,
    options: Mapping[str, Any] | None = None,
    deterministic: bool = True,
    teams: TeamRule | None = None,
    confidence: float = 0.95,
    progress: bool = False,
) -> Evaluation:
    """Play a number of whole games, and return each agent's return in each.

    Each copy gets its share of the games in advance, so short games are not favoured. A game costs
    exactly one `reset` of its copy, and none follows a copy's last. Games under way are dropped,
    and `envs` must be reset before it is stepped again, so evaluate on envs kept for the purpose.

    The policy sees observations through the wrappers, but returns are the env's own. Running means
    stand still, and `RecordEpisodeStatistics` does not record these games.

    Args:
        envs: A vector env in any autoreset mode, a view of one team, or an SB3 adapter, bare or
            wrapped.
        policy: A function from a batch of observations to a batch of actions, or an SB3 model. It
            gets every row at each step, padding included.
        episodes: How many games to play, however many agents each has.
        seed: As for `reset`, for each copy's first game. Later games continue its stream.
        options: The `options` of every game's reset. `autoreset_options` play no part.
        deterministic: Whether a model takes its likeliest action, rather than sampling one.
        teams: A mapping or function, as for `make_teams`. By default `red_0` is in `red`, and a
            view's agents are in its team.
        confidence: The level of the intervals.
        progress: Whether to draw a progress bar on standard error.
    """
    stack = Stack(envs)
    base, games = stack.base, count("episodes", episodes, least=1)
    runner = policy_runner(base, policy, stack.top, deterministic=deterministic)
    columns = team_columns(base, teams)
    level = number("confidence", confidence, "between 0 and 1", lambda value: 0 < value < 1)
    shown = choose("progress", progress, (True, False))
    _check_reset_arguments(seed, options, base.num_copies)

    recorder = EpisodeRecorder(base, games)
    with (
        autoreset_suspended(base),
        stack.rebuilt_on(recorder) as top,
        _progress_bar(games, shown) as advance,
    ):
        masks = nearest(top, "action_masks")
        first: Any = seed
        while recorder.played < games:
            if recorder.due.any() and not (stack.in_rounds and recorder.playing.any()):
                observations, _ = top.reset(seed=first, options=dict(options) if options else None)
                first = None
                runner.begin(np.flatnonzero(base.game_began))
            move = runner.propose(stack.for_policy(observations), masks, live=recorder.live)
            observations, *_ = top.step(move.actions)
            move.played()
            advance(recorder.played)

    returns, seeds = recorder.returns, [each for _, each in sorted(recorder.game_seeds.items())]
    return Evaluation(
        agents=list(base.possible_agents),
        returns=returns,
        team_returns={team: returns[:, each].sum(axis=1) for team, each in columns.items()},
        lengths=recorder.lengths,
        copies=np.arange(games) % base.num_copies,
        seeds=seed_array(seeds) if seeds else None,
        restarted=recorder.restarted,
        confidence=level,
    )


class EpisodeRecorder(MultiAgentVecWrapper):
    """Deals out the games in advance and records them, on an env whose autoreset is suspended.

    It sits directly on the vector env, and so below any wrapper. Copy `c` plays games `c`,
    `c + num_copies` and so on. `reset` begins the games that are due.

    Attributes:
        playing: For each copy: whether it is in a game.
        played: How many games have ended.
        live: For each row: whether its next action will be used.
    """

    def __init__(self, env: MultiAgentVecEnv, games: int) -> None:
        super().__init__(env)
        self._game = np.arange(env.num_copies)  # the one that each copy is in, or plays next
        self.playing = np.zeros(env.num_copies, np.bool_)
        self.played = 0
        self.live = np.zeros(env.num_envs, np.bool_)
        self.returns = np.zeros((games, self._width))
        self.lengths = np.zeros(games, np.int64)
        self.restarted = np.zeros(games, np.bool_)
        self.game_seeds: dict[int, int] = {}  # by game, if episodes are reseeded

    @property
    def due(self) -> Flags:
        """For each copy: whether it waits to begin a game."""
        return ~self.playing & (self._game < len(self.lengths))

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Reset the copies that are due, and no others."""
        given = options if isinstance(options, Mapping) else {}
        return super().reset(seed=seed, options={**given, "reset_mask": self._by_row(self.due)})

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        began = change.began
        self.playing |= began
        self.live = change.live.copy()
        if "episode_seed" in infos:
            seeds = infos["episode_seed"][:: self._width][began].tolist()
            self.game_seeds.update(zip(self._game[began].tolist(), seeds, strict=True))
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        _, rewards, _, _, infos = result
        games, ended = self._game[self.playing], change.ended
        self.returns[games] += rewards.reshape(-1, self._width)[self.playing]
        self.lengths[games] += 1
        if "restarted" in infos:
            self.restarted[games] |= infos["restarted"][:: self._width][self.playing]
        self.live = change.live.copy()
        self.playing &= ~ended
        self.played += int(np.count_nonzero(ended))
        self._game[ended] += len(ended)
        return result


def _check_reset_arguments(seed: Seed, options: Any, num_copies: int) -> None:
    """Refuse now what the first reset would, when the running games had already been dropped."""
    if seed is not None:
        per_copy(seed, num_copies)
    if not isinstance(options, Mapping | None):
        raise VecEnvTypeError(f"Expected options to be one dict or None, got {brief(options)}.")
    if options and "reset_mask" in options:
        raise VecEnvValueError("evaluate chooses which copies to reset. Leave out reset_mask.")


@contextmanager
def _progress_bar(games: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the number of games that have ended."""
    drawn = None

    def advance(played: int) -> None:
        nonlocal drawn
        if shown and played != drawn:
            bar, drawn = "#" * (_BAR_WIDTH * played // games), played
            line = f"\r[{bar:.<{_BAR_WIDTH}}] {played}/{games} games"
            print(line, end="", file=sys.stderr, flush=True)

    advance(0)
    try:
        yield advance
    finally:
        if shown:
            print(file=sys.stderr)
