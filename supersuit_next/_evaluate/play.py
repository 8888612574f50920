"""The loop of an evaluation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, choose, count, number
from supersuit_next._core.batch import Batch
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.seeds import per_copy, seed_array
from supersuit_next._evaluate.results import Evaluation
from supersuit_next._evaluate.scores import Recorder, Scores
from supersuit_next._evaluate.stack import WrapperStack
from supersuit_next._policies.players import Move, Policy, by_side, is_by_side
from supersuit_next._policies.sides import sharing_rule, side_numbers, side_of_each
from supersuit_next._vector.protocol import (
    Seed,
    handle_of,
    intercepted,
    reset_through,
    stepper_of,
)
from supersuit_next._vector.selection import by_team, team_columns
from supersuit_next._vector.turn_based import Match, TurnBasedVecEnv
from supersuit_next.wrappers._base import AnyVectorEnv

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_BAR_WIDTH = 30


def evaluate(
    envs: AnyVectorEnv | VecEnv | TurnBasedVecEnv,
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
    stand still, and `RecordEpisodeStatistics` does not record these games. An SB3 model also gets
    any preprocessing of its own env that `envs` lacks, and plays only legal actions.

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
        teams: Who plays with whom: a mapping or function, as for `make_teams`. Each team is then a
            side. By default `red_0` is in `red`, an env of teams or a view keeps its own, and in
            turn-based games each player is a team. Those teams win or lose together if their
            agents' names make them partners, or if a view's `sides` do. A rule that was given to
            `team_reward` counts in place of the names.
        confidence: The level of the intervals.
        progress: Whether to draw a progress bar on standard error.
    """
    games = count("episodes", episodes, least=1)
    stack = WrapperStack(envs)
    base, handle = stack.base, handle_of(stack.base)
    agents = list(base.possible_agents)
    scores = Scores(agents, base.num_copies, games)
    players: Match | _TeamPlayers
    if isinstance(base, TurnBasedVecEnv):
        players = Match(base, policy, deterministic)
        recorder = partial(Recorder, scores, [list(range(len(agents)))], players.exits)
    else:
        players = _TeamPlayers(stack, envs, policy, deterministic)
        places = {agent: place for place, agent in enumerate(agents)}
        by_teams = [[places[agent] for agent in team.agents] for team in handle.form.teams]
        recorder = partial(Recorder, scores, by_teams, None)
    own_teams = handle.grouping or sharing_rule(handle.settings)
    columns = team_columns(agents, own_teams if teams is None else teams)
    level = number("confidence", confidence, "between 0 and 1", lambda value: 0 < value < 1)
    shown = choose("progress", progress, (True, False))
    _check_reset_arguments(seed, options, base.num_copies)

    with (
        handle.autoreset_suspended(),
        stack.frozen(),
        intercepted(base, recorder),
        _progress_bar(games, shown) as advance,
    ):
        stepper = stepper_of(stack.top)
        batches: list[Batch] = []
        while scores.played < games:
            if scores.due.any() and not (stack.in_rounds and scores.playing.any()):
                own_options = dict(options) if options else None
                batches, seed = reset_through(stack.top, stepper, seed, own_options), None
                players.begin(batches[0].facts.began)
            else:
                actions, moves = players.propose(batches)
                stepper.send(actions)
                batches = stepper.recv()
                for move in moves:
                    move.played()
            advance(scores.played)
    return _result(scores, columns, _sides(base, scores, columns, teams is not None), level)


class _TeamPlayers:
    """A policy for each team's rows, or for all the rows of an env without teams."""

    def __init__(self, stack: WrapperStack, envs: Any, policy: Any, deterministic: bool) -> None:
        handle, self._stack = handle_of(stack.base), stack
        form, policies = handle.form, [policy]
        if form.names is not None:
            policies = by_team("policy", by_side("policy", policy, form.names), form.names)
        elif is_by_side(policy):
            raise VecEnvTypeError(
                f"Expected one policy for all the rows, got {brief(policy)}. For one per side, "
                "evaluate what make_teams or make_turn_based gives."
            )
        singles = stack.top.single_observation_space, stack.top.single_action_space
        spaces = zip(*map(form.split_space, singles), strict=True)
        self._runners = [
            handle.policy_runner(own, team, pair, deterministic=deterministic, shown_by=envs)
            for team, (own, pair) in enumerate(zip(policies, spaces, strict=True))
        ]

    def begin(self, copies: list[int]) -> None:
        """Tell the policies that these copies have begun games."""
        for runner in self._runners:
            runner.begin(copies)

    def propose(self, batches: Sequence[Batch]) -> tuple[list[Any], list[Move]]:
        """The actions of the next step, and the moves to confirm once it has been made."""
        moves = []
        for runner, batch in zip(self._runners, batches, strict=True):
            sides, arrays = batch.facts.sides, batch.facts.arrays
            rows = sides.learner_rows() if sides and sides.are_seats else None
            shown, live = self._stack.for_policy(batch.observations), arrays.acts_next.copy()
            moves.append(runner.propose(shown, batch.action_masks, rows, live, arrays.in_game))
        return [move.actions for move in moves], moves


def _sides(
    base: Any, scores: Scores, columns: dict[str, list[int]], teams_are_sides: bool
) -> dict[str, NDArray[np.intp]]:
    """For each opponent of a view, and then each team: the number of its side in each game."""
    if hasattr(base, "sides") and len(columns) == 1:  # a view, whose learner may change seats
        numbers = side_numbers(base.sides)
        places = {**scores.opponents, **dict.fromkeys(columns, 0)}
        return {
            name: numbers[(scores.learner + after) % len(numbers)] for name, after in places.items()
        }
    names = [*scores.opponents, *columns]
    numbers = np.arange(len(names))
    if not teams_are_sides:
        members = {team: [scores.agents[place] for place in own] for team, own in columns.items()}
        numbers = side_numbers(side_of_each(members, None, handle_of(base).settings))
    games = len(scores.lengths)
    return {name: np.full(games, number) for name, number in zip(names, numbers, strict=True)}


def _result(
    scores: Scores,
    columns: dict[str, list[int]],
    sides: dict[str, NDArray[np.intp]],
    confidence: float,
) -> Evaluation:
    returns, seeds = scores.returns, [each for each in scores.seeds if each is not None]
    return Evaluation(
        agents=list(scores.agents),
        returns=returns,
        team_returns={team: returns[:, each].sum(axis=1) for team, each in columns.items()},
        lengths=scores.lengths,
        copies=np.arange(len(returns)) % len(scores.playing),
        seeds=seed_array(seeds) if len(seeds) == len(returns) else None,
        restarted=scores.restarted,
        confidence=confidence,
        opponent_returns=scores.opponent_returns or None,
        final_infos=scores.final_infos,
        last_steps=scores.last_steps,
        teams={team: [scores.agents[place] for place in own] for team, own in columns.items()},
        sides=sides,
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
