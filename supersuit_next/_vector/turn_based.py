"""The vector env of turn-based games, and its constructor."""

from __future__ import annotations

import copy as copying
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NoReturn, Unpack

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch, register_infos_with_torch
from supersuit_next._core.options import Options, ResetOptions
from supersuit_next._core.states import State
from supersuit_next._engine.actions import ALL
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Policy
from supersuit_next._vector.constructors import start_engine
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.seat_view import SeatView
from supersuit_next._vector.selection import (
    chosen_copies,
    copies_of_rows,
    read_mask,
    take_reset_mask,
)
from supersuit_next._vector.sources import EnvKwargs, EnvSource
from supersuit_next._vector.turn_rows import CopyRows
from supersuit_next._vector.vector_env import CANNOT_CLONE_GAMES, ReadyBatch, Seed, StepResult
from supersuit_next._vector.view import Control


def make_turn_based(
    env: EnvSource,
    num_copies: int = 1,
    *,
    num_workers: int | Literal["auto"] = 0,
    env_kwargs: EnvKwargs = None,
    **options: Unpack[Options],
) -> TurnBasedVecEnv:
    """Make a vector env of turn-based games, in which a step is one move in each copy.

    Args:
        env: As in `make_vec`, but of a PettingZoo `AECEnv`. `num_copies`, `num_workers` and
            `env_kwargs` are as there too.
        **options: See `Options`. All players share one observation space and one action space, so
            unequal ones need `pad=True`.
    """
    engine = start_engine(env, num_copies, num_workers, env_kwargs, options, turn_based=True)
    return TurnBasedVecEnv(engine)


class TurnBasedVecEnv(CopyAccess):
    """Copies of a turn-based game, with a row per copy. Make one with `make_turn_based`.

    A row holds the observation and the info of the player to move. When a game ends, its last
    observation and info are those of the player who made the last move. The library makes the
    `step(None)` calls of players who have finished.

    Attributes:
        possible_agents: The players, in the order of the rewards' columns.
        num_envs: The number of rows, which is `num_copies`.
        single_observation_space: The observation space of one row.
        single_action_space: The action space of one row.
    """

    def __init__(self, _engine: Engine) -> None:
        super().__init__(_engine)
        self._control = Control()
        self._rows = CopyRows(_engine, "the player to move")
        self._batcher = self._rows.batcher
        self._movers = self.to_move  # in the steps that are under way
        self.possible_agents: list[Any] = list(_engine.layout.agents)
        self.num_envs = self.num_copies
        self.single_observation_space = copying.deepcopy(self._rows.team.observation.space)
        self.single_action_space = copying.deepcopy(self._rows.team.action.space)

    @cached_property
    def observation_space(self) -> Space[Any]:
        """The space of a batch of observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:
        """The space of a batch of actions."""
        return batch_space(self.single_action_space, self.num_envs)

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
    ) -> SeatView:
        """An ordinary vector env for one learner, over these same copies. Reset it before stepping.

        Args:
            seat: A player, or a list of players that a copy's successive games take in turn. After
                a seeded reset, copy `c` begins at entry `c` of the repeated list.
            opponents: One `Policy` for all other seats, or a dict by player. Each is called once
                per round of moves, on all the copies that wait for it.
            deterministic: Whether models take their likeliest action, rather than sampling one.
            max_wait: How many moves in a row the opponents may make in one copy. More is an error.
        """
        return SeatView(self._engine, self._control, seat, opponents, deterministic, max_wait)

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Begin new games, and return what each first player sees, and the infos.

        The arguments are those of `MultiAgentVecEnv.reset`. A `"reset_mask"` has a bool per copy.
        """
        register_infos_with_torch()
        mask, options = take_reset_mask(options, lambda given: read_mask(given, self.num_envs))
        rows = self._rows
        rows.open()
        rows.reset(seed, options, mask)
        self._control.holder = None
        rows.follow(rows.everyone[:0], rows.log.to_move)
        batch = rows.batch(None, stepped=False)
        return batch.observations, batch.infos

    def step(self, actions: Any) -> StepResult:
        """Make one move in each copy. An illegal move does what the env does with it.

        Args:
            actions: One per copy, for the player to move. That of a finished copy is ignored.

        Returns:
            Observations, rewards, terminated, truncated and infos. `rewards` has the shape
            `(copies, players)`, and is what this move paid each player. The flags mark the end of
            a game: it is terminated if all who were still playing are, and truncated if any is.
        """
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Start a step. Workers begin at once, and the caller may reuse `actions`."""
        self._engine.send((actions,), (self._rows.mover_rows(self._rows.everyone),))
        self._movers, self._control.holder = self.to_move, None

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        self._engine.receive_all()
        self._control.holder = None
        return self._result(None)

    def send(self, actions: Any, rows: ArrayLike | None = None) -> None:
        """Start a move in some copies, as `MultiAgentVecEnv.send` does. A row is a copy."""
        rows = self._rows.everyone if rows is None else rows
        numbers, copies = copies_of_rows(rows, self._rows.team, self.num_copies)
        self._engine.send((actions,), (self._rows.mover_rows(numbers),), copies)
        self._movers[numbers], self._control.holder = self._rows.log.to_move[numbers], None

    def recv(self, num_copies: int | None = None) -> ReadyBatch:
        """Wait for the first copies to finish their moves, as `MultiAgentVecEnv.recv` does."""
        wanted = None if num_copies is None else count("num_copies", num_copies, least=1)
        copies, _ = self._engine.receive(wanted)
        return ReadyBatch(*self._result(copies), np.array(copies, np.intp))

    def action_masks(self, copies: Copies = None) -> NDArray[np.bool_]:
        """The legal moves of the player to move, as `MultiAgentVecEnv.action_masks` finds them."""
        return self._rows.legal_moves(np.array(chosen_copies(copies, self.num_copies), np.intp))

    def __repr__(self) -> str:
        name = self.metadata.get("name")
        return (
            f"{type(self).__name__}({f'{name}, ' if name else ''}num_copies={self.num_copies}, "
            f"num_workers={self.num_workers})"
        )

    def __reduce__(self) -> NoReturn:
        raise VecEnvTypeError(CANNOT_CLONE_GAMES)

    def _state(self) -> State:
        return self._rows.save(super()._state())

    def _load(self, state: State, *, truncate: bool) -> tuple[Any, InfoBatch]:
        register_infos_with_torch()
        batch = self._rows.load(state, truncate)
        self._control.holder = None
        return batch.observations, batch.infos

    def _result(self, copies: list[int] | None) -> StepResult:
        rows, players = self._rows, self._engine.buffers.teams[0]
        chosen = ALL if copies is None else np.array(copies, np.intp)
        ended, shape = np.array(rows.log.ended, np.intp), (self.num_copies, -1)
        rows.open()
        rows.clear(chosen)
        if len(ended):
            rows.finish(ended, self._movers)
            rows.arrays.terminated[ended] = True
            if np.count_nonzero(players.truncated):
                rows.arrays.terminated[rows.log.truncated] = False
                rows.arrays.truncated[ended] = players.truncated.reshape(shape)[ended].any(axis=1)
        rows.follow(ended, rows.log.to_move)
        observations, _, terminated, truncated, infos = rows.batch(copies, stepped=True)
        return (
            observations,
            players.rewards.reshape(shape)[chosen].copy(),
            terminated,
            truncated,
            infos,
        )
