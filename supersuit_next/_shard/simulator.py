"""The seam between a shard and one kind of game."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from supersuit_next._envs.building import Built
from supersuit_next._shard.commands import Apply, Path, Reach, Reply, ResetArgs


class MissingMasksError(Exception):
    """From `Simulator.last_masks`. `found` has the masks that the env gave, and else all False."""

    def __init__(self, message: str, found: NDArray[np.bool_]) -> None:
        super().__init__(message)
        self.found = found


class Simulator(Protocol):
    """Advances some of a shard's copies, and writes their rows.

    It knows nothing of autoreset modes, seeds, restarts or backends. It copies what an env returns
    before it calls any env again. An env's exception leaves it as an `EnvError`, and data that does
    not fit as another `VecEnvError`; either counts for all the copies of the call.
    """

    def add(self, copy: int, built: Built) -> None:
        """Take in a copy that has not been reset, in place of any earlier one of that index."""

    def groups(self, copies: Sequence[int]) -> Iterable[Sequence[int]]:
        """Split copies into those that go into one call of the next four methods, none empty."""

    def reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        """Begin a game in each copy.

        Write every row's observation or padding, `in_game` and `acts_next`, and the state. Add the
        infos of the agents in the game to `reply.infos`.
        """

    def step(self, copies: Sequence[int], reply: Reply) -> list[int] | None:
        """Advance running games by the actions in the buffers.

        Write what `reset` does, and also the rewards and flags, which start at zero. The row of an
        agent that finishes gets its last observation, and its info goes to `reply.final_infos`.
        A reward for an agent that is out of the game is written if `layout.together`, and is
        otherwise refused with `stray_reward`, unless its team `drops_stray_rewards`.

        Returns:
            The copies whose games ended, or None if no agent finished at all.
        """

    def action_masks(self, copies: Sequence[int], team: int) -> NDArray[np.bool_]:
        """The legal actions of each of the team's rows, for the observations last written.

        The array is new. A row that does not act next may take any action that its agent has.
        """

    def last_masks(
        self, copies: Sequence[int], team: int, rows: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """A mask for each marked row, which holds a truncated agent's last observation.

        `rows` covers the team's rows in these copies. An agent that never has a mask may take any
        action that it has. If one that had masks has none now, it raises `MissingMasksError`.
        """

    def open(self, copy: int, *, only_looks: bool) -> AbstractContextManager[Any]:
        """Give the copy's env, showing its current game.

        Changes made inside the block count, unless the caller promises that it `only_looks`.
        """

    def path(self, copy: int) -> Path:
        """How the copy would be stepped now."""

    def get_state(self, copy: int) -> Any:
        """The copy's game as plain data of its own, or None if only a replay can bring it back."""

    def set_state(self, copy: int, state: Any) -> None:
        """Take up a game that `get_state` gave. Write the rows that a step would not."""


def ask_env(simulator: Simulator, command: Apply, copy: int) -> Any:
    """Run the command's query on the copy's env."""
    with simulator.open(copy, only_looks=command.reach is Reach.LOOK) as env:
        return command.query(copy, env)
