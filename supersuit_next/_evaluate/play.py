"""The loop of an evaluation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from supersuit_next._core.arguments import brief, choose, count, number
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.seeds import per_copy, seed_array
from supersuit_next._evaluate.results import Evaluation
from supersuit_next._evaluate.rollouts import Rollout, make_rollout
from supersuit_next._policies.players import Policy
from supersuit_next._vector.interface import autoreset_suspended
from supersuit_next._vector.selection import team_columns
from supersuit_next._vector.teams import TeamsVecEnv
from supersuit_next._vector.turn_based import TurnBasedVecEnv
from supersuit_next._vector.vector_env import Seed
from supersuit_next.wrappers import TeamsWrapper
from supersuit_next.wrappers._base import AnyVectorEnv

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_BAR_WIDTH = 30


def evaluate(
    envs: AnyVectorEnv | VecEnv | TeamsVecEnv | TeamsWrapper | TurnBasedVecEnv,
    policy: Policy | Mapping[Any, Policy],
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
    Autoreset is suspended meanwhile, and restored even after an error. With a deterministic policy,
    the same seed and number of copies give the same games on every backend and in every mode.

    With `on_failure="restart"`, a game that crashes is not scored. Its copy plays another in its
    place, with a new seed.

    The policy sees observations through the wrappers, but returns are the env's own. Running means
    stand still, and `RecordEpisodeStatistics` does not record these games.

    Args:
        envs: A vector env in any autoreset mode, an env of teams or of turn-based games, a view,
            or an SB3 adapter, bare or wrapped.
        policy: A `Policy`, which gets every row at each step, padding included. An env of teams or
            of turn-based games also takes a dict, with one for each team or player. In turn-based
            games a policy gets only the copies in which it is to move.
        episodes: How many games to play, however many agents each has.
        seed: As for `reset`, for each copy's first game. The seeds of later games follow from it.
        options: The `options` of every game's reset. `autoreset_options` play no part.
        deterministic: Whether a model takes its likeliest action, rather than sampling one.
        teams: A mapping or function, as for `make_teams`. By default `red_0` is in `red`, an env
            of teams or a view keeps its own, and in turn-based games each player is a team.
        confidence: The level of the intervals.
        progress: Whether to draw a progress bar on standard error.
    """
    games = count("episodes", episodes, least=1)
    rollout = make_rollout(envs, policy, games, deterministic=deterministic)
    base, ledger = rollout.base, rollout.ledgers[0]
    columns = team_columns(base.possible_agents, rollout.teams if teams is None else teams)
    level = number("confidence", confidence, "between 0 and 1", lambda value: 0 < value < 1)
    shown = choose("progress", progress, (True, False))
    _check_reset_arguments(seed, options, base.num_copies)

    with autoreset_suspended(base), rollout.opened(), _progress_bar(games, shown) as advance:
        while ledger.played < games:
            if ledger.due.any() and not (rollout.in_rounds and ledger.playing.any()):
                rollout.reset(seed, dict(options or {}))
                seed = None
            else:
                rollout.step()
            advance(ledger.played)
    return _result(rollout, columns, level)


def _result(rollout: Rollout, columns: dict[str, list[int]], confidence: float) -> Evaluation:
    agents, first = list(rollout.base.possible_agents), rollout.ledgers[0]
    places = {agent: place for place, agent in enumerate(agents)}
    returns = np.zeros((len(first.lengths), len(agents)))
    final_infos: list[dict[Any, dict[str, Any]]] = [{} for _ in returns]
    for ledger in rollout.ledgers:
        returns[:, [places[agent] for agent in ledger.agents]] = ledger.returns
        for infos, own in zip(final_infos, ledger.final_infos, strict=True):
            infos |= own
    seeds = [each for each in first.seeds if each is not None]
    return Evaluation(
        agents=agents,
        returns=returns,
        team_returns={team: returns[:, each].sum(axis=1) for team, each in columns.items()},
        lengths=first.lengths,
        copies=np.arange(len(returns)) % rollout.base.num_copies,
        seeds=seed_array(seeds) if len(seeds) == len(returns) else None,
        restarted=first.restarted,
        confidence=confidence,
        opponent_returns=first.opponent_returns or None,
        final_infos=final_infos,
    )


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
