"""The protocol for a simulator that steps many copies of a game in one call."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError


class BatchedResult(NamedTuple):
    """What a `BatchedEnv`'s `reset` or `step` gave the chosen copies, in their order.

    An array may be a CPU tensor, and may be reused by the next call. The entries of agents that
    are not in the game are ignored, but for their rewards. Those must be 0 or NaN, unless the
    option `finish` says to pay them or to drop them.

    A game whose results have `to_move` is turn-based. Its observations and masks are then those of
    the player to move, so they have no axis for the agents. All else is as below.

    Attributes:
        observations: Of shape `(copies, agents, ...)` and of the space's dtype, or a dict or tuple
            of such arrays for a Dict or Tuple space. If the agents' spaces differ, a dict by agent
            of arrays of shape `(copies, ...)`.
        rewards: Numbers of shape `(copies, agents)`. A reset has none.
        terminated: Bools of shape `(copies, agents)`, or `(copies,)` for all of a copy's agents.
            None is all False. An agent that is flagged leaves the game, and a game ends once
            nobody is in it.
        truncated: Likewise.
        infos: For each key, an array of shape `(copies, agents, ...)`, or `(copies,)`.
        action_masks: Bools of shape `(copies, agents, choices)`, or a dict by agent if their
            action spaces differ. For Tuple or Dict actions they may be a tuple or dict of such
            arrays, one for each part. They may instead be under `"action_mask"` in the infos, in
            observations whose space declares them, or come from the env's `action_masks(copies)`.
            With none, every action is legal.
        in_game: Bools of shape `(copies, agents)`, for games that agents join late. None is
            everyone after a reset, and after a step those who were in and are not flagged.
        to_move: Only in a turn-based game. Integers of shape `(copies,)`: the index in
            `possible_agents` of the player to move. Where the game has ended, it says whose
            observation is given, or is -1.
    """

    observations: Any
    rewards: Any = None
    terminated: Any = None
    truncated: Any = None
    infos: Mapping[str, Any] | None = None
    action_masks: Any = None
    in_game: Any = None
    to_move: Any = None


@runtime_checkable
class BatchedEnv(Protocol):
    """A simulator that holds many copies of one game in arrays.

    Give `make_vec` its class, or any factory that needs a `num_copies` argument. Each worker calls
    that with its own share. In one process, an instance will do too.

    `copies` is always a rising array of its own indices, from 0 to `num_copies - 1`. Other copies
    with a game under way must not change. A simulator that can step only all its copies sets
    `lockstep = True`: a `step` then leaves out only those with no game, and `send` is refused.

    A copy's game must depend on its own seed and actions alone, or the results will depend on the
    number of workers.

    It may also have `state(copies)` with a `state_space`, `render(copy)` with a `render_mode`,
    `metadata` and `close()`. If its results have no masks, its `action_masks(copies)` is called
    whenever masks are wanted, even for games that have just been truncated.

    A turn-based one, whose results have `to_move`, goes to `make_turn_based`. Its players have
    equal spaces, and it cannot be `lockstep`. Its `last_observations(copies)`, if it has that, is
    called after a step on which players of those copies finished. It returns what every player now
    sees, of shape `(copies, agents, ...)`. Without it, a player who is not `to_move` gets padding
    when it terminates, and cannot be truncated.

    Attributes:
        num_copies: How many copies it holds.
        possible_agents: The agents of one copy, in the order of the arrays' second axis.
    """

    num_copies: int
    possible_agents: list[Any]

    def observation_space(self, agent: Any) -> Space[Any]:
        """The space of one copy's observations for `agent`. Its values must have a fixed size."""

    def action_space(self, agent: Any) -> Space[Any]:
        """Likewise, of its actions."""

    def reset(
        self,
        copies: NDArray[np.intp],
        seeds: Sequence[int | None],
        options: Sequence[dict[str, Any] | None],
    ) -> BatchedResult:
        """Begin a game in each of `copies`. One whose seed is None continues its own stream."""

    def step(self, copies: NDArray[np.intp], actions: Any) -> BatchedResult:
        """Advance `copies`, all of which have a game under way.

        Args:
            copies: Usually all of them.
            actions: NumPy arrays of its own, laid out as observations are. Discrete ones are in
                range and none is NaN. An agent that is not in the game has padding. In a
                turn-based game they are the movers', of shape `(copies, ...)`.
        """


class CopyOfBatch(ParallelEnv[Any, Any, Any]):
    """One copy of a `BatchedEnv`, for what describes or reaches a copy. It is never stepped.

    Attributes:
        batch_copies: The vector env's copies that the batch holds, in its order.
        batch_index: Which of the batch's own copies this is at present.
    """

    def __init__(self, batch: Any, copies: Sequence[int]) -> None:
        needed = (*BatchedEnv.__annotations__, "observation_space", "action_space", "reset", "step")
        if missing := [name for name in needed if not hasattr(batch, name)]:
            raise VecEnvTypeError(
                f"A factory that takes num_copies must return a BatchedEnv, but {brief(batch)} has "
                f"no {', '.join(missing)}."
            )
        if batch.num_copies != len(copies):
            raise VecEnvValueError(
                f"The factory was called with num_copies={len(copies)}, but made a BatchedEnv "
                f"with {batch.num_copies}. Pass the argument on."
            )
        self._batch = batch
        self.batch_copies, self.batch_index = copies, 0

    @property
    def unwrapped(self) -> Any:
        return self._batch

    @property
    def possible_agents(self) -> list[Any]:  # type: ignore[override]
        return list(self._batch.possible_agents)

    agents = possible_agents

    def observation_space(self, agent: Any) -> Any:
        return self._batch.observation_space(agent)

    def action_space(self, agent: Any) -> Any:
        return self._batch.action_space(agent)

    def render(self) -> Any:
        return self._batch.render(self.batch_index)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._batch.reset(np.array([self.batch_index]), [seed], [options])
