"""What all our wrappers share: calling two hooks on each batch, and passing everything else on."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.batch import WHOLE_STEP, Batch, Change, Flags, StepResult
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvStateError, VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.stacks import has_own, is_users, nearest, vector_layers
from supersuit_next._policies.frozen.layers import no_preprocessing
from supersuit_next._resume.state_dict import SavedWrapper, must_keep_observations
from supersuit_next._vector.copies import StaysOpen
from supersuit_next._vector.form import ReadyBatch
from supersuit_next._vector.protocol import (
    ForeignStepper,
    Rows,
    Seed,
    Stepped,
    Stepper,
    handle_of,
    reset_through,
    stepper_of,
    team_masks,
)
from supersuit_next._vector.teams import TeamsVecEnv
from supersuit_next._vector.vector_env import MultiAgentVecEnv

AnyVectorEnv: TypeAlias = VectorEnv[Any, Any, Any] | TeamsVecEnv

if TYPE_CHECKING:
    _VectorWrapper: TypeAlias = VectorWrapper[Any, Any, Any, Any, NDArray[Any]]
else:  # it takes no type arguments before Gymnasium 1.4
    _VectorWrapper = VectorWrapper


@no_preprocessing
class MultiAgentVecWrapper(
    StaysOpen, Stepped[tuple[Any, InfoBatch], StepResult, ReadyBatch], _VectorWrapper, SavedWrapper
):
    """The base of the wrappers in `sn.wrappers`, and of your own.

    It wraps a vector env, a view or an env of teams, which may already be under other vector
    wrappers. It offers all that the env does: `call`, `state`, `action_masks`, `row_agents`,
    `seeds`, `with` and the rest. `step_async`, `step_wait`, `send` and `recv` go through the
    wrapper as `step` does. `send` is refused if a wrapper underneath lacks it.

    After a step or reset beneath it, a wrapper refuses to go on until it gets a full `reset`. It
    also refuses a wrapper under it that takes several steps in one call.

    A subclass overrides `_after_reset(observations, infos, change)`, which returns the
    observations, and `_after_step(result, change)`, which returns the five results. Both get a
    `Change`. The arrays that they get may be views, so must be neither kept nor changed. With
    teams, each hook is called once for each team, which `change.team` names.

    A `state_dict` holds a subclass's attributes if they are numbers, strings or arrays. For any
    others it needs `get_state()`, which returns what it remembers as plain data, or None, and
    `set_state(state)`. A load calls its `reset`, with a `Change` in which no game began, to pass
    the observations through.
    """

    if TYPE_CHECKING:  # these come through `__getattr__`
        num_copies: int
        num_workers: int
        possible_agents: list[Any]
        row_agents: list[Any]
        row_copies: NDArray[np.int64]
        seeds: list[int | None]
        autoreset_mode: AutoresetMode
        game_began: Flags
        game_ended: Flags
        game_truncated: Flags
        episode_starts: Flags
        acted: Any

    def __init__(self, env: AnyVectorEnv) -> None:
        *_, base = vector_layers(env)
        if not isinstance(base, MultiAgentVecEnv | TeamsVecEnv):
            raise VecEnvTypeError(
                f"{type(self).__name__} wraps what make_vec or make_teams gives, or a view of a "
                f"team or seat, but got {brief(env)}. Wrap that, before any SB3 adapter. "
                "What SuperSuit's names give has such an env as its vector_env."
            )
        # Gymnasium's constructor takes only its own class, which an env of teams is not.
        super().__init__(env if isinstance(env, VectorEnv) else VectorEnv())
        self.env: Any = env
        self._base: Any = base
        self._handle = handle_of(base)
        self._inner: Stepper | None = None  # what steps `env`, found anew at each reset
        self._results_seen = -1  # how many the env had given, when this last handled one
        self._keeps_observations = True  # `_after_step` has always returned those that it got

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None, "_inner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _handle=handle_of(state["_base"]), _inner=None, _results_seen=-1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name == "view" and isinstance(self._base, TeamsVecEnv):
            raise VecEnvAttributeError(
                "A view would bypass the wrappers. Make it with unwrapped.view, and wrap that."
            )
        # Only the env's own names: reading an inner wrapper's setting here would suggest that it
        # can be set here too.
        if not name.startswith("_") and name != "env" and has_own(self._base, name):
            return nearest(self.env, name)
        raise VecEnvAttributeError(
            f"Neither {type(self).__name__} nor the vector env has an attribute {name!r}. Read an "
            "inner wrapper's from that wrapper, and a copy's with get_attr."
        )

    @property
    def unwrapped(self) -> MultiAgentVecEnv:  # type: ignore[override]
        """The vector env under all the wrappers."""
        base: MultiAgentVecEnv = self._base
        return base

    @property
    def observation_space(self) -> Space[Any]:
        """The space of a batch of observations."""
        # Made on demand, as the env's is: a batched Box takes four times the memory of a batch.
        if self._observation_space is None and self._single_observation_space is not None:
            self._observation_space = self._handle.form.batch_space(self._single_observation_space)
        return super().observation_space

    @observation_space.setter
    def observation_space(self, space: Space[Any]) -> None:
        self._observation_space = space

    def _refuse_freezing(self, value: bool) -> None:
        raise VecEnvAttributeError(
            f"{type(self).__name__} has no running mean, so this would freeze nothing. Set "
            "update_running_mean on each normalising wrapper itself."
        )

    if not TYPE_CHECKING:
        update_running_mean = property(fset=_refuse_freezing)

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        """The observations to return."""
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        """The result to return. Of the one that is given, only the infos may be changed."""
        return result

    @property
    def _stepper(self) -> Stepper:  # type: ignore[override]
        # Not kept, because a cycle would keep the workers alive after the wrapper is dropped.
        return _WrapperStepper(self)

    def _check_split_step(self, starts: str, collects: str) -> None:
        if is_users(self, "step") and not is_users(self, collects):
            raise VecEnvTypeError(
                f"{starts}() would bypass {type(self).__name__}'s own step(). Use step(), or "
                f"override {collects}() too."
            )

    def _check_send(self) -> None:
        """Raise if it cannot follow copies that are stepped singly."""

    def _before_saving(self) -> None:
        if self._results_seen != self._handle.num_results:
            raise self._behind("save the state")

    def _after_loading(self) -> None:
        self._inner = stepper_of(self.env)

    def _behind(self, doing: str) -> VecEnvStateError:
        return VecEnvStateError(
            f"Cannot {doing}, because {type(self).__name__} has missed the start of the games or a "
            "step of them, or failed in an earlier call. Call reset() on the outermost wrapper, "
            "and step only through that."
        )


class _WrapperStepper:
    """Passes each call on, and puts each batch that comes back through the wrapper's hooks."""

    __slots__ = ("_wrapper",)

    def __init__(self, wrapper: MultiAgentVecWrapper) -> None:
        self._wrapper = wrapper

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        wrapper = self._wrapper
        before = wrapper._handle.num_results
        wrapper._inner = stepper_of(wrapper.env)
        batches = reset_through(wrapper.env, wrapper._inner, seed, options, masks)
        changes = [batch.reset_change() for batch in batches]
        results = wrapper._handle.num_results - before  # 0 if a state is being loaded
        if results > 1 and not changes[0].began.all():
            raise self._several_results()
        goes_on = any((change.live > change.started).any() for change in changes)
        if results and goes_on and wrapper._results_seen != before:
            raise wrapper._behind("reset only some copies")
        self._keep_observations(batches)
        for index, (batch, change) in enumerate(zip(batches, changes, strict=True)):
            self._require_own_infos(batch.infos)
            observations = wrapper._after_reset(batch.observations, batch.infos, change)
            batches[index] = self._wrapped(batch, (observations, *batch[1:5]))
        wrapper._results_seen = before + results
        return batches

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        wrapper = self._wrapper
        if rows is not None:
            wrapper._check_send()
        if wrapper._inner is None or wrapper._results_seen != wrapper._handle.num_results:
            raise wrapper._behind("step")
        wrapper._inner.send(actions, rows, copies)

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        wrapper = self._wrapper
        if wrapper._inner is None:
            raise wrapper._behind("step")
        batches = wrapper._inner.recv(num_copies)
        number = batches[0].facts.number
        if number != wrapper._results_seen + 1:
            is_foreign = isinstance(wrapper._inner, ForeignStepper)
            raise self._several_results() if is_foreign else wrapper._behind("step")
        self._keep_observations(batches)
        for index, batch in enumerate(batches):
            result = wrapper._after_step(batch[:5], batch.step_change())
            if result[0] is not batch.observations:
                wrapper._keeps_observations = False
            batches[index] = self._wrapped(batch, result)
        wrapper._results_seen = number
        return batches

    def _wrapped(self, batch: Batch, result: StepResult) -> Batch:
        """The batch with these results. A wrapper may change the masks too."""
        return Batch(*result, batch.facts, partial(team_masks, self._wrapper, batch.facts))

    def _keep_observations(self, batches: Sequence[Batch]) -> None:
        """Keep what someone else's wrapper gave, since it may give something else after a load."""
        wrapper = self._wrapper
        if isinstance(wrapper._inner, ForeignStepper) and must_keep_observations(wrapper.env):
            is_whole = isinstance(batches[0].facts.rows, slice)
            observations = wrapper._handle.form.join(batch.observations for batch in batches)
            wrapper._inner_observations = copy.deepcopy(observations) if is_whole else None

    def _require_own_infos(self, infos: Any) -> None:
        if not (isinstance(infos, InfoBatch) and isinstance(infos.get("agent_mask"), np.ndarray)):
            raise VecEnvTypeError(
                f"{type(self._wrapper).__name__} needs the env's own infos and NumPy arrays, but "
                f"{self._wrapper.env} returned others. Put wrappers such as DictInfoToList and "
                "NumpyToTorch outside it."
            )

    def _several_results(self) -> VecEnvTypeError:
        name = type(self._wrapper).__name__
        return VecEnvTypeError(
            f"A wrapper under {name} made several steps or resets in one call, so it cannot tell "
            f"where episodes begin and end. Put {name} under that wrapper. To repeat actions, use "
            "frame_skip_v0 in the env's factory."
        )
