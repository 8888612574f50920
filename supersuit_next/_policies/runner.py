"""Following the games in which a policy plays, and asking it to move."""

from __future__ import annotations  # or each `propose` would evaluate those of its inner functions

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.arrays import all_set, any_set
from supersuit_next._core.errors import NO_COPY_STEPPED
from supersuit_next._core.layout import Team
from supersuit_next._core.seeds import mix_arrays
from supersuit_next._core.states import State, require_like
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import (
    Move,
    Policy,
    Request,
    Seats,
    policy_identity,
)
from supersuit_next._policies.seating import make_player

_Copies: TypeAlias = Sequence[int] | NDArray[np.intp]


class PolicyRunner:
    """Asks one policy for the actions of any of a team's rows.

    The view or evaluation that owns the runner calls, in this order:

    1. `begin`, when copies have begun games.
    2. `propose` and then the move's `played`, for each step.
    3. `score`, when games end.

    A runner that is made in the middle of games plays them, but does not score them.

    Args:
        policy: Any kind of policy.
        engine: Runs the copies. The seeds of its games fix the policy's random draws.
        team: The agents and spaces. Row `c * A + j` is `team.agents[j]` of copy `c`.
        deterministic: Whether a model takes its likeliest action, rather than sampling one.
        name: What error messages call the policy.
        shown_by: What `evaluate` was given, if the observations pass through that.

    Attributes:
        policy: As given.
        name: As given.
        keeps_score: Whether `score` does anything. If not, the owner need not add up returns.
    """

    def __init__(
        self,
        policy: Policy,
        engine: Engine,
        team: Team,
        *,
        deterministic: bool,
        name: str,
        shown_by: object = None,
    ) -> None:
        deterministic = choose("deterministic", deterministic, (True, False))
        copies, unification = engine.layout.num_copies, engine.spec.unification
        self._seats = seats = Seats(team, copies, deterministic, name, unification, shown_by)
        self._player = make_player(policy, seats)
        self.policy, self.name, self.keeps_score = policy, name, self._player.keeps_score
        self._episodes, rows = engine.episodes, np.arange(seats.num_rows)
        self._rows_by_copy, self._copy_of_row = rows.reshape(copies, -1), rows // len(team.agents)
        numbers = {agent: number for number, agent in enumerate(engine.layout.agents)}
        self._agent_of_row = np.array([numbers[agent] for agent in team.agents] * copies, np.uint64)
        self._game_seeds = np.zeros(seats.num_copies, np.uint64)
        # For each copy: whether the runner has joined its game, and whether that game will be
        # scored, which it is only if the runner joined at the start.
        self._following = np.zeros(seats.num_copies, np.bool_)
        self._scored = np.zeros(seats.num_copies, np.bool_)
        # For each row: its count of moves in this game, and whether it has acted in this episode.
        self._moves = np.zeros(seats.num_rows, np.uint64)
        self._known = np.zeros(seats.num_rows, np.bool_)

    def plays_as(self, other: PolicyRunner) -> bool:
        """Whether the two call the same policy in the same way."""
        alike = self._seats.deterministic == other._seats.deterministic
        return alike and self.policy is other.policy

    def identity(self, name: str) -> State:
        """What must be equal between the runner that saved a state and the one that loads it."""
        sampling = {f"{name} having deterministic": self._seats.deterministic}
        return policy_identity(self.policy, name) | sampling

    def begin(self, copies: _Copies) -> None:
        """Join the games that these copies have just begun. Call it before they are stepped."""
        if len(copies):
            self._join(np.asarray(copies, np.intp), from_the_start=True)

    def forget(self) -> None:
        """Call it after steps that the runner missed. It joins each game again, unscored."""
        self._following[:] = self._scored[:] = False

    def propose(
        self,
        observations: Any,
        action_masks: Callable[[], NDArray[np.bool_]],
        rows: NDArray[np.intp] | None = None,
        live: NDArray[np.bool_] | None = None,
        in_game: NDArray[np.bool_] | None = None,
    ) -> Move:
        """Call the policy once. Call the move's `played` once the copies have taken its actions.

        Args:
            observations: A batch of one row or more, which the policy may keep or change.
            action_masks: Gives a new array of the batch's masks. It is called only if needed.
            rows: Which rows the batch holds. Pass None only if every call holds all the rows.
            live: For each of those rows: whether its action will be used. None means all will.
            in_game: Likewise, whether its agent is in the game. If so and not live, it waits.
        """
        chosen = np.arange(self._seats.num_rows) if rows is None else rows
        acting = np.ones(len(chosen), np.bool_) if live is None else live
        copies = self._copy_of_row[chosen]
        if not all_set(following := self._following[copies]):
            self._join(np.unique(copies[~following]), from_the_start=False)

        waiting = None if in_game is None else in_game > acting
        if waiting is not None and not any_set(waiting):
            waiting = None

        def move_seeds(period: int = 1) -> NDArray[np.uint64]:
            agents = self._agent_of_row[chosen]
            moves = self._moves[chosen] if period == 1 else self._moves[chosen] // np.uint64(period)
            return mix_arrays(self._game_seeds[copies], moves << 32 | agents)

        def played() -> None:
            self._known[chosen] = acting if waiting is None else acting | (waiting & known)
            self._moves[chosen] += acting
            move.played()

        known, whole = self._known[chosen], rows is None
        request = Request(
            chosen, observations, acting, acting > known, action_masks, move_seeds, whole, waiting
        )
        try:
            move = self._player.propose(request)
        except Exception as error:
            error.add_note(f"This came from {self._seats.name}. {NO_COPY_STEPPED}")
            raise
        return Move(move.actions, played)

    def score(self, copies: _Copies, outcomes: NDArray[np.int8]) -> None:
        """Record how these copies' games ended for the learner, even if the policy never moved."""
        if self.keeps_score:
            ended = np.asarray(copies, np.intp)
            counted = self._scored[ended]
            self._scored[ended] = False
            self._player.score(ended[counted], outcomes[counted])

    def save(self) -> State:
        """The runner's progress in each game, and what the policy remembers."""
        return {
            "player": self._player.save(),
            "game_seeds": self._game_seeds,
            "following": self._following,
            "scored": self._scored,
            "moves": self._moves,
            "known": self._known,
        }

    def load(self, state: State) -> None:
        """Restore what `save` returned, here or in another runner of the same `identity`."""
        require_like({**self.save(), "player": None}, state)
        self._player.load(state["player"])
        self._game_seeds = state["game_seeds"]
        self._following, self._scored = state["following"], state["scored"]
        self._moves, self._known = state["moves"], state["known"]

    def _join(self, copies: NDArray[np.intp], *, from_the_start: bool) -> None:
        seeds = np.fromiter(map(self._episodes.game_seed, copies.tolist()), np.uint64, len(copies))
        self._game_seeds[copies], rows = seeds, self._rows_by_copy.take(copies, 0)
        self._following[copies], self._scored[copies] = True, from_the_start
        self._moves[rows], self._known[rows] = 0, False
        self._player.begin(copies, seeds)
