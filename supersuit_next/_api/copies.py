"""What every kind of vector env offers about its copies, whichever rows it shows."""

from __future__ import annotations

import copy as copying
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._data.spaces import SpaceTree
from supersuit_next._engine.engine import CLOSE_TIMEOUT, Engine, Phase
from supersuit_next._engine.selection import chosen_copies
from supersuit_next._shard import queries
from supersuit_next._shard.masks import action_masks, mask_width
from supersuit_next._util.errors import VecEnvAttributeError, VecEnvTypeError, VecEnvValueError
from supersuit_next._util.options import AutoresetOptions

Copies: TypeAlias = int | Iterable[int] | None


class CopyAccess:
    """The attributes and methods that act per copy rather than per row.

    A `copies` argument is an index, several, or None for all.

    Attributes:
        num_copies: How many instances of the env there are.
        num_workers: How many workers hold them: 0 if they are in this process.
        render_mode: That of copy 0.
        metadata: That of copy 0, with `autoreset_mode` added.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.num_copies = engine.layout.num_copies
        self.num_workers = engine.num_workers
        self.render_mode = mode = engine.spec.render_mode
        self.metadata: dict[str, Any] = {
            "render_modes": [mode] if mode else [],
            "render_fps": 30,
            **queries.own_copy(engine.spec.metadata),
            "autoreset_mode": engine.mode,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When a copy whose game has ended is reset."""
        return self._engine.mode

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._engine.phase is Phase.CLOSED

    @property
    def seeds(self) -> list[int | None]:
        """The seed that each copy last got, so `reset(seed=envs.seeds)` replays an unseeded run."""
        return list(self._engine.seeds)

    @property
    def game_began(self) -> NDArray[np.bool_]:
        """For each copy: whether it was reset in the last `reset`, `step` or `recv`."""
        return self._flags(self._engine.began)

    @property
    def game_ended(self) -> NDArray[np.bool_]:
        """For each copy: whether its game ended in the last `step` or `recv`."""
        return self._flags(self._engine.ended)

    @property
    def state_space(self) -> Space[Any]:
        """The space of one copy's global state. It exists only with `with_state=True`."""
        return copying.deepcopy(self._state_tree(VecEnvAttributeError).space)

    def state(self, copies: Copies = None) -> Any:
        """The global state that goes with the observations last returned, with a row per copy."""
        return self._read_state("read the state", self._engine.buffers.state, copies)

    def final_state(self, copies: Copies = None) -> Any:
        """The state in which each copy's last game ended, or padding if none has yet."""
        return self._read_state("read the final state", self._engine.buffers.final_state, copies)

    def call(
        self, name: str, /, *args: Any, copies: Copies = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Call a method once on each copy, looking through its wrappers, and return the results.

        As in Gymnasium, an attribute that is no method is returned as it is.
        """
        if name in ("reset", "step", "close"):
            raise VecEnvValueError(
                f"call({name!r}) would leave the rows out of date. Use the vector env's {name}()."
            )
        return self._apply(f"call {name}", partial(queries.call, _name(name), args, kwargs), copies)

    def get_attr(self, name: str, copies: Copies = None) -> tuple[Any, ...]:
        """Each copy's attribute, from the outermost wrapper that has it. It is never called."""
        return self._apply(f"get {name}", partial(queries.get_attribute, _name(name)), copies)

    def set_attr(self, name: str, value: Any, copies: Copies = None) -> tuple[None, ...]:
        """Give each copy the same value, even a list, on every wrapper layer that owns the name.

        If any copy lacks the name, none is changed. A copy that is rebuilt gets the value again.
        """
        chosen = chosen_copies(copies, self.num_copies)
        self._apply(f"set {name}", partial(queries.check_settable, _name(name)), chosen)
        done = self._apply(f"set {name}", partial(queries.set_attribute, name, value), chosen)
        self._engine.remember_attribute(name, value, chosen)
        return done

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Choose the `options` of later autoresets.

        Args:
            options: None, a dict, a list with one per copy, or a function
                `(copy, episode) -> dict | None`, which runs in this process. `episode` is the
                number of the one that is about to begin, counted from 0 at a seeded reset.
        """
        self._engine.set_autoreset_options(options)

    def close(self, *, timeout: float = CLOSE_TIMEOUT) -> None:
        """Close each copy once, and end the workers. Calling it again does nothing.

        Args:
            timeout: The seconds that a worker gets to close its copies, before it is killed.

        Raises:
            EnvError: A copy's `close` raised. All the rest was closed anyway.
        """
        self._engine.close(timeout)

    def _apply(self, doing: str, function: Any, copies: Copies = None) -> tuple[Any, ...]:
        """Call one of `queries` beside each chosen copy."""
        return self._engine.apply(doing, function, chosen_copies(copies, self.num_copies))

    def _frames(self, copies: Copies = None) -> tuple[Any, ...]:
        """One frame for each chosen copy."""
        return self._apply("render", queries.render, copies)

    def _action_masks(self, team: int, copies: Copies) -> NDArray[np.bool_]:
        width = mask_width(self._engine.layout.teams[team].action.space)
        chosen = chosen_copies(copies, self.num_copies)
        self._engine.require_idle("read the action masks", chosen)
        masks = self._apply("read the action masks", partial(action_masks, team), chosen)
        return np.concatenate([np.empty((0, width), np.bool_), *masks])

    @contextmanager
    def _autoreset_suspended(self) -> Iterator[None]:
        """Act as in DISABLED mode, starting with every copy finished. A reset must follow."""
        try:
            self._engine.suspend_autoreset()
            self.metadata["autoreset_mode"] = self._engine.mode
            yield
        finally:
            self._engine.resume_autoreset()
            self.metadata["autoreset_mode"] = self._engine.mode

    def _flags(self, copies: list[int]) -> NDArray[np.bool_]:
        flags = np.zeros(self.num_copies, np.bool_)
        if copies:
            flags[copies] = True
        return flags

    def _state_tree(self, error: type[Exception]) -> SpaceTree:
        if self._engine.layout.state is None:
            raise error("The global state is not collected. Make the env with with_state=True.")
        return self._engine.layout.state

    def _read_state(self, doing: str, arrays: Sequence[NDArray[Any]], copies: Copies) -> Any:
        tree = self._state_tree(VecEnvValueError)
        chosen = chosen_copies(copies, self.num_copies)
        self._engine.require_idle(doing, chosen)
        return tree.batch([array[chosen] for array in arrays])


def _name(name: Any) -> str:
    if not isinstance(name, str):
        raise VecEnvTypeError(f"Expected the name of an attribute, as a str, got {name!r}.")
    return name
