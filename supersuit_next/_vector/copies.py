"""What every kind of vector env offers about its copies, whichever rows it shows."""

import copy as copying
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, choose, number
from supersuit_next._core.copying import own_copy
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.infos import register_infos_with_torch
from supersuit_next._core.layout import Unification
from supersuit_next._core.options import AutoresetOptions
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.engine import CLOSE_TIMEOUT, Engine
from supersuit_next._engine.phases import Phase
from supersuit_next._policies.frozen.layers import origin_of
from supersuit_next._resume.state_dict import Resumable
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Describe, Reach
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import BaseStepper, Stepper
from supersuit_next._vector.selection import chosen_copies

Copies: TypeAlias = int | Iterable[int] | None


class Stepping(NamedTuple):
    """How the copies are stepped at present. No result depends on it.

    Attributes:
        path: `"batched"` is one call on arrays for many copies, `"direct"` is direct drive, and
            `"plain"` is each env's own `step`. It is `"mixed"` if the copies differ.
        reason: Why a faster path that exists for such envs is not taken, for the first copy that
            misses one. None if no copy does.
        by_copy: The path of each copy.
    """

    path: Literal["batched", "direct", "plain", "mixed"]
    reason: str | None
    by_copy: tuple[str, ...]


class StaysOpen:
    """Goes before `VectorEnv` among a class's bases, so that dropping an instance closes nothing.

    The engine closes the copies itself, once nothing refers to it.
    """

    def __del__(self) -> None:
        # Gymnasium 1.2 closes here, but the copies may still serve another view or wrapper.
        pass


class CopyAccess(StaysOpen, Resumable):
    """The attributes and methods that act per copy rather than per row.

    A `copies` argument is an index, several, or None for all.

    Attributes:
        num_copies: How many instances of the env there are.
        num_workers: How many workers hold them: 0 if they are in this process.
        render_mode: That of copy 0.
        metadata: That of copy 0, with `autoreset_mode` added.
    """

    def __init__(self, engine: Engine, stepper: BaseStepper, handle: EnvHandle) -> None:
        self._engine, self._games, self._handle = engine, stepper, handle
        self._stepper: Stepper = stepper  # `evaluate` puts a recorder here for a while
        self._batcher = handle.batcher
        self.num_copies = engine.layout.num_copies
        self.num_workers = engine.num_workers
        self.render_mode = mode = engine.spec.render_mode
        self.metadata: dict[str, Any] = {
            "render_modes": [mode] if mode else [],
            "render_fps": 30,
            **own_copy(engine.spec.metadata),
            "autoreset_mode": engine.batcher.mode,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """When a copy whose game has ended is reset."""
        return self._engine.batcher.mode

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._engine.phase is Phase.CLOSED

    @property
    def seeds(self) -> list[int | None]:
        """The seed that each copy last got, so `reset(seed=envs.seeds)` replays an unseeded run."""
        return list(self._engine.episodes.seeds)

    @property
    def game_began(self) -> NDArray[np.bool_]:
        """For each copy: whether it was reset in the last `reset`, `step` or `recv`."""
        return self._flags(self._batcher.began)

    @property
    def game_ended(self) -> NDArray[np.bool_]:
        """For each copy: whether its game ended in the last `step` or `recv`."""
        return self._flags(self._batcher.ended)

    @property
    def game_truncated(self) -> NDArray[np.bool_]:
        """For each copy: whether its game was cut off in the last `step` or `recv`.

        That is so if any agent of its last step was truncated and not terminated, as at a time
        limit or a restart. The other games in `game_ended` came to their own end.
        """
        return self._flags(self._batcher.truncated)

    @property
    def acted(self) -> Any:
        """For each row: whether its last result is a real transition. With teams, a dict by team.

        It is the `agent_mask` from before the step, but False where a crash lost the step.
        After a reset it is all False. After `recv`, index it with the batch's `rows`.
        """
        form = self._handle.form
        acted = [np.zeros(form.num_rows(team), np.bool_) for team in form.teams]
        for own, facts in zip(acted, self._handle.last_facts(), strict=False):
            own[facts.rows] = facts.transitions()
        return form.join(acted)

    @property
    def stepping(self) -> Stepping:
        """Which path steps the copies, and why a faster one is not taken."""
        paths = self._engine.ask("say how the copies are stepped", Describe, range(self.num_copies))
        names = tuple(path.name for path in paths)
        reason = next((path.reason for path in paths if path.reason), None)
        return Stepping(names[0] if len(set(names)) == 1 else "mixed", reason, names)

    @property
    def state_space(self) -> Space[Any]:
        """The space of one copy's global state. It exists only with `with_state=True`."""
        return copying.deepcopy(self._state_tree(VecEnvAttributeError).space)

    def state(self, copies: Copies = None) -> Any:
        """The global state that goes with the observations last returned, with a row per copy."""
        return self._read_state("read the state", self._engine.buffers.state, copies)

    def final_state(self, copies: Copies = None) -> Any:
        """The state in which each copy's last game ended, or padding if none has yet."""
        self._engine.require("read the final state", phases.OPEN)
        return self._read_state("read the final state", self._batcher.final_state, copies)

    def call(
        self, name: str, /, *args: Any, copies: Copies = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Call a method once on each copy, looking through its wrappers, and return the results.

        As in Gymnasium, an attribute that is no method is returned as it is. `reset`, `step` and
        `close` are refused, since they would leave the rows out of date.
        """
        if name in ("reset", "step", "close"):
            raise VecEnvValueError(
                f"call({name!r}) would leave the rows out of date. Use the vector env's {name}()."
            )
        if name == "render" and not (args or kwargs):  # a `BatchedEnv` too has a frame per copy
            return self._handle.look("call render", queries.render, copies)
        return self._engine.call(_name(name), args, kwargs, chosen_copies(copies, self.num_copies))

    def get_attr(self, name: str, copies: Copies = None) -> tuple[Any, ...]:
        """Each copy's attribute, from the outermost wrapper that has it. It is never called."""
        query = queries.GetAttribute(_name(name))
        chosen = chosen_copies(copies, self.num_copies)
        return self._engine.apply(f"get {name}", query, chosen, Reach.ENV)

    def set_attr(
        self, name: str, value: Any, copies: Copies = None, *, per_copy: bool = False
    ) -> None:
        """Set an attribute of each copy, on every wrapper layer that owns the name.

        If any copy lacks the name, none is changed. A copy that is rebuilt gets its value again.

        Args:
            name: The attribute.
            value: What each copy gets, even if it is a list.
            copies: Which copies to change.
            per_copy: True deals `value` out instead, as Gymnasium does with a list: it must have an
                item for each of `copies`.
        """
        chosen = chosen_copies(copies, self.num_copies)
        values = value if choose("per_copy", per_copy, (True, False)) else [value] * len(chosen)
        listed = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
        if not listed or len(values) != len(chosen):
            raise VecEnvValueError(
                f"With per_copy=True, expected a list with a value for each of the {len(chosen)} "
                f"copies, not for each row, got {brief(value)}."
            )
        self._engine.set_attribute(_name(name), dict(zip(chosen, values, strict=True)))

    def set_autoreset_options(self, options: AutoresetOptions) -> None:
        """Choose the `options` of later autoresets.

        Args:
            options: None, a dict, a list with one per copy, or a function
                `(copy, episode) -> dict | None`, which runs in this process. `episode` is the
                number of the one that is about to begin, counted from 0 at a seeded reset.
        """
        self._engine.set_autoreset_options(options)

    def render(self) -> tuple[Any, ...]:
        """A frame per copy."""
        return self._handle.frames()

    def close(
        self, *, timeout: float | None = CLOSE_TIMEOUT, terminate: bool = False, **kwargs: Any
    ) -> None:
        """Close each copy once, and end the workers. Calling it again does nothing.

        Args:
            timeout: The seconds that a worker gets to close its copies, before it is killed. None
                is no limit.
            terminate: True kills the workers at once, without closing their copies.
            **kwargs: For a subclass's `close_extras`, which gets the other two if they are set.

        Raises:
            EnvError: A copy's `close` raised. All the rest was closed anyway.
        """
        if timeout != CLOSE_TIMEOUT:
            kwargs["timeout"] = timeout and number("timeout", timeout, "0 or more", (0.0).__le__)
        if terminate:
            kwargs["terminate"] = terminate
        try:
            if not self.closed:
                self.close_extras(**kwargs)
        finally:  # an override need not call this class's
            self._engine.close(timeout, terminate=terminate)

    def close_extras(
        self, *, timeout: float | None = CLOSE_TIMEOUT, terminate: bool = False
    ) -> None:
        """What `close` calls, as in Gymnasium. A subclass may override it to free more."""
        self._engine.close(timeout, terminate=terminate)

    def _identity(self) -> State:
        return self._games.identity()

    def _state(self) -> State:
        return self._games.save()

    def _load(self, state: State, *, truncate: bool) -> tuple[Any, Any]:
        register_infos_with_torch()
        observations, *_, infos = self._handle.form.results(
            self._games.load(state, truncate=truncate)
        )
        return observations, infos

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


@origin_of.register
def _origin(envs: CopyAccess) -> tuple[Unification, list[str]]:
    return envs._handle.unification, [team.name for team in envs._handle.form.teams]


def _name(name: Any) -> str:
    if not isinstance(name, str):
        raise VecEnvTypeError(f"Expected the name of an attribute, as a str, got {name!r}.")
    return name
