"""A copy's global state, for centralised critics."""

from __future__ import annotations

from typing import Any

from supersuit_next._data.buffers import Buffers
from supersuit_next._data.spaces import SpaceTree
from supersuit_next._data.writers import Misfit, tree_writers
from supersuit_next._shard.commands import Reply
from supersuit_next._util.errors import VecEnvValueError, env_error


class StateRow:
    """Writes one copy's row of the state."""

    def __init__(self, copy: int, env: Any, tree: SpaceTree, buffers: Buffers) -> None:
        self._copy = copy
        self._env = env
        self._tree = tree
        self._writers = tree_writers(tree, buffers.state, slice(copy, copy + 1))

    def write(self, reply: Reply, *, game_over: bool, truncated: bool = False) -> None:
        """Ask the env for its state, and store it. `truncated` means that none terminated."""
        try:
            state = self._env.state()
        except Exception as error:
            if truncated or not game_over:  # a critic needs this state, and zeros would mislead it
                doing = "state(), which with_state=True needs until the game has terminated"
                raise env_error(self._copy, doing, error) from error
            # MAgent2 has no state once a team is extinct, and no critic bootstraps from there.
            state = self._tree.padding()
            reply.warnings.append(
                "state() raised on a terminated game, so the final state of such games is zeros."
            )
        try:
            for writer in self._writers:
                writer.write([state], [0], [])
        except Misfit as misfit:
            raise VecEnvValueError(
                f"Copy {self._copy}: the state {misfit}. Make state() and state_space agree."
            ) from None
