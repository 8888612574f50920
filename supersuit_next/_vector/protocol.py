"""The one way to step: a `Stepper`, and the public methods that are written over it.

Every vector env, view and wrapper is a thin `Stepped` class around a `Stepper`. Whatever steps
another env, as a wrapper, an adapter or `evaluate` does, uses `stepper_of` and `handle_of`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from gymnasium.vector import VectorWrapper
from numpy.typing import NDArray

from supersuit_next._core.arguments import count
from supersuit_next._core.batch import WHOLE_STEP, Batch, Facts, Flags
from supersuit_next._core.errors import VecEnvStateError, VecEnvTypeError
from supersuit_next._core.infos import register_infos_with_torch
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.stacks import has_own, is_users, nearest, vector_layers
from supersuit_next._core.states import State
from supersuit_next._vector.handle import EnvHandle

Seed: TypeAlias = int | np.integer[Any] | Sequence[int | None] | NDArray[np.integer[Any]] | None
Rows: TypeAlias = Sequence[NDArray[np.intp]]  # an array of row numbers for each team

_Reset = TypeVar("_Reset")
_Step = TypeVar("_Step")
_Ready = TypeVar("_Ready")
_METHODS = ("reset", "step", "step_async", "step_wait", "send", "recv", "action_masks")


class Stepper(Protocol):
    """Resets and steps copies. All that it takes or gives per row is a list with an entry per team.

    An env without teams has one. A call that is refused has stepped no copy.
    """

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        """Begin new games in every copy, or in those whose live rows `masks` select."""

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        """Start a whole step. Or start a step of each of `copies`, whose rows these are."""

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        """Wait for a whole step, or for so many single copies. None is all that are ready."""


class BaseStepper(Stepper, Protocol):
    """The stepper of a vector env or a view, under any wrappers. It holds the games."""

    def action_masks(self, team: int, copies: Sequence[int], final: bool = False) -> Flags:
        """The legal actions of the team's rows in these copies. See `MultiAgentVecEnv`."""

    def identity(self) -> State:
        """What must be equal where a state is saved and loaded, under names fit for an error."""

    def save(self) -> State:
        """Plain data, which need not be copies."""

    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        """Go on from what `save` gave, and return its last results again."""


class Stepped(Generic[_Reset, _Step, _Ready]):
    """The methods that reset and step. With teams, whatever is per row is a dict by team."""

    _stepper: Stepper
    _handle: EnvHandle
    _steps_in_two_calls = False  # whether `step` must call a subclass's `step_async` or `step_wait`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        has_own_half = (cls.step_async, cls.step_wait) != (Stepped.step_async, Stepped.step_wait)
        # A wrapper that overrides `step` too does its work in both, and must not do it twice.
        works_in_both = issubclass(cls, VectorWrapper) and cls.step is not Stepped.step
        cls._steps_in_two_calls = has_own_half and not works_in_both

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> _Reset:
        """Begin new games, and return every row's observation and the infos.

        It also recovers from any error or interrupt, and ends a step that is under way.

        Args:
            seed: Copy 0 gets an int as it is, and the others get distinct seeds derived from it.
                A list has one seed or None per copy. With None, a first reset draws fresh seeds,
                and later ones follow from the last seed given.
            options: A dict, or one per copy, for this reset only. A dict's `"reset_mask"`, a bool
                per row, limits the reset to the copies whose live rows are all selected. Each env
                gets its own copy of its options.
        """
        register_infos_with_torch()
        form = self._handle.form
        masks, options = form.take_reset_masks(options)
        batches = reset_through(self, self._stepper, seed, options, masks)
        observations, *_, infos = form.results(batches)
        return observations, infos  # type: ignore[return-value]

    def step(self, actions: Any) -> _Step:
        """Step every copy, and return observations, rewards, terminated, truncated and infos.

        Args:
            actions: One per row, batched as `action_space` is: arrays, nested lists or CPU
                tensors. Those of padding rows are ignored. If any is refused, no copy steps.
        """
        if self._steps_in_two_calls:
            self.step_async(actions)
            return self.step_wait()
        stepper, form = self._stepper, self._handle.form
        if form.names is None:  # the usual case, which needs no call to take apart or put together
            stepper.send((actions,))
            return stepper.recv()[0][:5]  # type: ignore[return-value]
        stepper.send(form.split("the actions", actions))
        return form.results(stepper.recv())  # type: ignore[return-value]

    def step_async(self, actions: Any) -> None:
        """Start a step. Workers begin at once, and the caller may reuse `actions`."""
        self._check_split_step("step_async", "step_wait")
        self._stepper.send(self._handle.form.split("the actions", actions))

    def step_wait(self) -> _Step:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._handle.form.results(self._stepper.recv())  # type: ignore[return-value]

    def send(self, actions: Any, rows: Any = None) -> None:
        """Start a step of some copies, without waiting for any other. `recv` collects it.

        Args:
            actions: One for each of `rows`.
            rows: All the rows of copies that are not stepping, as `recv` gave them. None is every
                row, as after a reset.
        """
        self._check_split_step("send", "recv")
        form = self._handle.form
        numbers, copies = form.read_rows(rows)
        self._stepper.send(form.split("the actions", actions), numbers, copies)

    def recv(self, num_copies: int | None = None) -> _Ready:
        """Wait for the first copies to finish the steps that `send` started.

        Copies come back in the order in which they finished, so none starves, and the batch is
        sorted by row. Each copy's trajectory is the one that `step` gives for the same actions.

        Args:
            num_copies: How many to return. None is all that are ready, and at least one.
        """
        wanted = None if num_copies is None else count("num_copies", num_copies, least=1)
        return self._handle.form.ready(self._stepper.recv(wanted))  # type: ignore[return-value]

    def _seed_np_random(self, seed: Seed) -> None:
        """Seed the generator that a Gymnasium vector env shares with its wrappers."""

    def _check_split_step(self, starts: str, collects: str) -> None:
        """Raise if a step may not be made with the two methods of these names."""


def is_ours(envs: object) -> bool:
    """Whether it is a vector env of this library, bare or under any vector wrappers."""
    *_, base = vector_layers(envs)
    return isinstance(base, Stepped)


def handle_of(envs: Any) -> EnvHandle:
    """The handle of the vector env under any wrappers."""
    *_, base = vector_layers(envs)
    handle: EnvHandle = base._handle
    return handle


def stepper_of(envs: Any) -> Stepper:
    """What steps a vector env of this library through all its wrappers, whoever wrote them."""
    methods = (name for name in _METHODS if has_own(envs, name))  # a wrapper forwards the others
    if isinstance(envs, Stepped) and not any(is_users(envs, name) for name in methods):
        return envs._stepper
    return ForeignStepper(envs)


def reset_through(
    envs: Any,
    stepper: Stepper,
    seed: Seed,
    options: ResetOptions,
    masks: Sequence[Flags] | None = None,
) -> list[Batch]:
    """Reset `envs` with its stepper, and seed its `np_random`, which no stepper holds."""
    batches = stepper.reset(seed, options, masks)
    if not isinstance(stepper, ForeignStepper):  # that one has called the public `reset`
        envs._seed_np_random(seed)
    return batches


@contextmanager
def intercepted(base: Any, wrap: Callable[[Stepper], Stepper]) -> Iterator[None]:
    """For a while, have every call that reaches the vector env go through `wrap(its stepper)`."""
    own = base._stepper
    try:
        base._stepper = wrap(own)
        yield
    finally:
        base._stepper = own


class ForeignStepper:
    """A `Stepper` over the public methods of someone else's wrapper, or of a user's subclass.

    Such a wrapper has only `step`, so `send` does all of a whole step, and `recv` hands it over.
    """

    def __init__(self, envs: Any) -> None:
        self._envs, self._handle = envs, handle_of(envs.unwrapped)
        self._result: Any = None

    def reset(self, seed: Seed, options: Any, masks: Sequence[Flags] | None = None) -> list[Batch]:
        self._result = None
        if masks is not None:
            options = {**(options or {}), "reset_mask": self._handle.form.join(masks)}
        observations, infos = self._envs.reset(seed=seed, options=options)
        nothing = self._handle.form.join([None] * len(self._handle.form.teams))
        return self._batches((observations, nothing, nothing, nothing, infos))

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        join = self._handle.form.join
        if self._result is not None:
            raise VecEnvStateError("Cannot step, because a step is under way. Call step_wait().")
        if rows is None:
            self._result = self._envs.step(join(actions))
        else:
            self._method("send")(join(actions), join(rows))

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        if num_copies != WHOLE_STEP:
            return self._batches(self._method("recv")(num_copies)[:5])
        result, self._result = self._result, None
        if result is None:
            raise VecEnvStateError(
                "Cannot collect a step, because no step is under way. Call step_async() first."
            )
        return self._batches(result)

    def _method(self, name: str) -> Any:
        if (method := getattr(self._envs, name, None)) is None:
            raise VecEnvTypeError(
                f"{name}() would bypass the {type(self._envs).__name__}, which has no such method. "
                "Use step()."
            )
        return method

    def _batches(self, result: Sequence[Any]) -> list[Batch]:
        """The five results, with the facts of the vector env's last call."""
        parts = zip(*(self._handle.form.split("a result", each) for each in result), strict=True)
        return [
            Batch(*own, facts, partial(team_masks, self._envs, facts))  # type: ignore[call-arg]
            for own, facts in zip(parts, self._handle.last_facts(), strict=True)
        ]


def team_masks(envs: Any, facts: Facts) -> Flags:
    """The masks of a batch's rows, from the outermost wrapper that has `action_masks`."""
    masks = nearest(envs, "action_masks")
    some = {} if isinstance(facts.copies, slice) else {"copies": facts.copies}
    if handle_of(envs).form.names is None:
        found: Flags = masks(**some)
    else:
        found = masks(teams=facts.team, **some)[facts.team]
    return found
