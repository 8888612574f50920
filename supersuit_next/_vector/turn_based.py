"""The vector env of turn-based games, and its constructor."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn, Unpack

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import TRUE, any_set
from supersuit_next._core.batch import ALL, WHOLE_STEP, Batch, Flags
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.options import Options, ResetOptions
from supersuit_next._core.states import State
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Move, Policy, by_side
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import Rows, Seed
from supersuit_next._vector.seat_view import SeatView
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.turn_rows import CopyRows
from supersuit_next._vector.vector_env import CANNOT_CLONE_GAMES, OneBatch


def make_turn_based(
    env: EnvSource,
    num_copies: int = 1,
    *,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> "TurnBasedVecEnv":
    """Make a vector env of turn-based games, in which a step is one move in each copy.

    Args:
        env: As in `make_vec`, but of a PettingZoo `AECEnv`, or of a `BatchedEnv` whose results have
            `to_move`. With `split_agents=True`, it may be an env in RLlib's style whose agents move
            one at a time. `num_copies`, `num_workers` and `env_kwargs` are as in `make_vec`.
        **options: See `Options`. All players share one observation space and one action space, so
            unequal ones need `pad=True`.
    """
    engine = start_engine(env, num_copies, num_workers, env_kwargs, options, turn_based=True)
    return TurnBasedVecEnv(engine)


class TurnBasedVecEnv(OneBatch):
    """Copies of a turn-based game, with a row per copy. Make one with `make_turn_based`.

    A row holds the observation and the info of the player to move, and a step makes that player's
    move. An illegal move does what the env does with it. The library makes the `step(None)` calls
    of players who have finished.

    A step's `rewards` have the shape `(copies, players)`, and are what the move paid each player.
    Its flags mark the end of a game: it is terminated if all who were still playing are, and
    truncated if any is. The last observation and info are those of the player who moved last.

    Attributes:
        possible_agents: The players, in the order of the rewards' columns.
    """

    def __init__(self, _engine: Engine) -> None:
        self._rows = rows = CopyRows(_engine, "the player to move")
        handle = EnvHandle(_engine, rows.batcher, grouping=str)
        super().__init__(_engine, _MoveStepper(_engine, rows), handle)
        self.possible_agents: list[Any] = list(_engine.layout.agents)

    @property
    def to_move(self) -> NDArray[np.int64]:
        """For each copy: the index in `possible_agents` of the player to move, or -1 if none is."""
        return self._rows.log.to_move.copy()

    @property
    def episode_starts(self) -> NDArray[np.bool_]:
        """For each copy: whether the player to move is at its first turn of the game."""
        return np.asarray(self._rows.log.episode_starts(0).reshape(self.num_copies, -1).any(axis=1))

    def view(
        self,
        seat: Any,
        opponents: Policy | Mapping[Any, Policy] | None = None,
        *,
        deterministic: bool = False,
        max_wait: int = 10_000,
        sides: TeamRule | None = None,
    ) -> SeatView:
        """An ordinary vector env for one learner, over these same copies. Reset it before stepping.

        Args:
            seat: A player, or a list of players that a copy's successive games take in turn. After
                a seeded reset, copy `c` begins at entry `c` of the repeated list.
            opponents: One `Policy` for all other seats, or a dict by player. Each is called once
                per round of moves, on all the copies that wait for it.
            deterministic: Whether models take their likeliest action, rather than sampling one.
            max_wait: How many moves in a row the opponents may make in one copy. More is an error.
            sides: Which players are partners, for the scores of pools and `evaluate`: a dict such
                as `{"ns": ["north", "south"], "ew": ["east", "west"]}`, or a function from player
                to side. By default `red_0` and `red_1` are, and `player_0` and `player_1` are not.
        """
        return SeatView(self._engine, seat, opponents, deterministic, max_wait, sides)

    def __reduce__(self) -> NoReturn:
        raise VecEnvTypeError(CANNOT_CLONE_GAMES)


class _MoveStepper:
    """Makes one move in each copy, whoever is to move."""

    def __init__(self, engine: Engine, rows: CopyRows) -> None:
        self._engine, self._rows = engine, rows
        self.action_masks, self.identity = rows.action_masks, engine.identity

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        rows = self._rows
        rows.open()
        rows.reset(seed, options, masks[0] if masks else None)
        rows.follow(rows.everyone[:0], rows.log.to_move)
        return [rows.batch(None, stepped=False)]

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        chosen = ALL if rows is None else rows[0]
        self._engine.send(actions, (self._rows.log.mover_rows[chosen],), copies)

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        movers = self._rows.log.mover_rows.copy()  # in the steps that are under way
        self._engine.recv(num_copies)
        rows, players = self._rows, self._engine.buffers.teams[0]
        copies, shape = rows.log.returned, (len(rows.everyone), -1)
        chosen = ALL if copies is None else np.array(copies, np.intp)
        ended = np.array(rows.log.ended, np.intp)
        rows.open()
        rows.clear(chosen)
        if len(ended):
            rows.finish(ended, movers[ended])
            rows.arrays.terminated[ended] = TRUE
            if any_set(players.truncated):
                rows.arrays.terminated[rows.log.truncated] = False
                rows.arrays.truncated[ended] = players.truncated.reshape(shape)[ended].any(axis=1)
        rows.follow(ended, rows.log.to_move)
        batch = rows.batch(copies, stepped=True)
        rewards = players.rewards.reshape(shape)[chosen].copy()
        return [Batch(batch.observations, rewards, *batch[2:])]

    def save(self) -> State:
        return self._rows.save(self._engine.save())

    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        return [self._rows.load(state, truncate)]


class Match:
    """A policy in every seat. One that plays several seats is called once for them all."""

    def __init__(
        self, games: TurnBasedVecEnv, policy: Policy | Mapping[Any, Policy], deterministic: bool
    ) -> None:
        self._engine, self._rows = games._engine, games._rows
        players, (self._team,) = games.possible_agents, self._engine.layout.teams
        policies = by_team("policy", by_side("policy", policy, players), players, kind="players")
        self._seats: dict[PolicyRunner, list[int]] = {}
        for each in {id(each): each for each in policies}.values():
            places = [place for place, seated in enumerate(policies) if seated is each]
            name = f"the policy of {' and '.join(repr(players[place]) for place in places)}"
            runner = PolicyRunner(
                each, self._engine, self._team, deterministic=deterministic, name=name
            )
            self._seats[runner] = places

    def begin(self, copies: list[int]) -> None:
        """Tell the policies that these copies have begun games."""
        for runner in self._seats:
            runner.begin(copies)

    def propose(self, batches: Sequence[Batch]) -> tuple[list[Any], list[Move]]:
        """The actions of the next step, and the moves to confirm once it has been made."""
        moves = []
        for runner, places in self._seats.items():
            if len(copies := np.flatnonzero(np.isin(self._rows.log.to_move, places))):
                moves.append(self._rows.ask(runner, copies))
        rows = self._rows.log.mover_rows
        written = self._engine.buffers.teams[0].actions
        return [self._team.action.batch([each[rows] for each in written])], moves

    def exits(self) -> dict[tuple[int, int], dict[str, Any]]:
        """By copy and place: the last info of each player who left a game in the last move."""
        finished = np.flatnonzero(self._engine.buffers.teams[0].finished).tolist()
        left = (divmod(row, len(self._team.agents)) for row in finished)
        return {player: {} for player in left} | self._rows.exit_infos()
