"""What all our wrappers share: following who is in the game, and passing everything else on."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from supersuit_next._core.arguments import brief, is_users
from supersuit_next._core.errors import (
    VecEnvAttributeError,
    VecEnvStateError,
    VecEnvTypeError,
)
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.options import ResetOptions
from supersuit_next._vector import interface
from supersuit_next._vector.copies import StaysOpen
from supersuit_next._vector.vector_env import MultiAgentVecEnv, ReadyBatch, Seed, StepResult
from supersuit_next.wrappers._saving import SavedWrapper, must_keep_observations

AnyVectorEnv: TypeAlias = VectorEnv[Any, Any, Any]
Flags: TypeAlias = NDArray[np.bool_]
Index: TypeAlias = slice | NDArray[np.intp]

if TYPE_CHECKING:
    _VectorWrapper: TypeAlias = VectorWrapper[Any, Any, Any, Any, NDArray[Any]]
else:  # it takes no type arguments before Gymnasium 1.4
    _VectorWrapper = VectorWrapper

_ALL = slice(None)


class Change(NamedTuple):
    """What one call did to the rows that it returned, for the hooks of a `MultiAgentVecWrapper`.

    Attributes:
        rows: An index into arrays over all rows: everything, except after `recv`.
        copies: Likewise, into arrays over all copies.
        acted: For each returned row: its action was used, so the transition is real.
        finished: Its agent's episode ended, which a sticky flag alone does not mean.
        started: It holds an agent's first observation, after a reset or a birth.
        live: Its next action will be used.
        observed: It holds an agent's observation, and not padding. In a reset, only the copies
            that began a game count.
        vanished: Its agent finished with no last observation, so padding stands in for that.
        repeated: Its game was lost, so it finished on the observation that it already had. It does
            not count as having acted, and its episode is not a whole one.
        began: For each returned copy: it began a game.
        ended: Its game ended.
        lost: Its game ended because its env crashed, or did not replay in a load.
    """

    rows: Index
    copies: Index
    acted: Flags
    finished: Flags
    started: Flags
    live: Flags
    observed: Flags
    vanished: Flags
    repeated: Flags
    began: Flags
    ended: Flags
    lost: Flags


class MultiAgentVecWrapper(StaysOpen, _VectorWrapper, SavedWrapper):
    """The base of the wrappers in `sn.wrappers`, and of your own.

    It wraps a `MultiAgentVecEnv`, which may already be under other vector wrappers, and offers all
    that the env does: `call`, `state`, `action_masks`, `row_agents`, `seeds`, `with` and the rest.
    `step_async`, `step_wait`, `send` and `recv` go through the wrapper as `step` does. They are
    refused if a wrapper underneath lacks them, since they would bypass it.

    After a step or reset beneath it, a wrapper refuses to go on until it gets a full `reset`. It
    also refuses a wrapper under it that takes several steps in one call.

    A subclass overrides `_after_reset(observations, infos, change)`, which returns the
    observations, and `_after_step(result, change)`, which returns the five results. Both get a
    `Change`. The arrays that they get may be views, so must be neither kept nor changed.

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

    def __init__(self, env: AnyVectorEnv) -> None:
        *_, base = vector_layers(env)
        if not isinstance(base, MultiAgentVecEnv):
            raise VecEnvTypeError(
                f"{type(self).__name__} wraps a Gymnasium vector env made by make_vec, or a view "
                f"of a team or seat, but got {brief(env)}. Wrap that, before any SB3 adapter. "
                "For all teams at once, a wrapper of your own goes in sn.wrappers.TeamsWrapper. "
                "What SuperSuit's names give has such an env as its vector_env."
            )
        super().__init__(env)
        self._base = base
        self._width = len(base.possible_agents)
        self._live = np.zeros(base.num_envs, np.bool_)
        self._nobody = np.zeros(base.num_envs, np.bool_)
        self._nobody.flags.writeable = False
        self._keeps_observations = must_keep_observations(env)
        self._seen = -1  # the env's count of results, when this last handled one

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        # Only the env's own names: reading an inner wrapper's setting here would suggest that it
        # can be set here too.
        if not name.startswith("_") and name != "env" and _has(self._base, name):
            return nearest(self.env, name)
        raise VecEnvAttributeError(
            f"Neither {type(self).__name__} nor the vector env has an attribute {name!r}. Read an "
            "inner wrapper's from that wrapper, and a copy's with get_attr."
        )

    @property
    def unwrapped(self) -> MultiAgentVecEnv:  # type: ignore[override]
        """The vector env under all the wrappers."""
        return self._base

    @property
    def observation_space(self) -> Space[Any]:
        """The space of a batch of observations."""
        # Made on demand, as the env's is: a batched Box takes four times the memory of a batch.
        if self._observation_space is None and self._single_observation_space is not None:
            self._observation_space = batch_space(self._single_observation_space, self.num_envs)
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

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Reset the env, or some of its copies, as `MultiAgentVecEnv.reset` does."""
        following, before = self._following(), interface.result_count(self._base)
        observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        if interface.result_count(self._base) > before + 1 and not self._base.game_began.all():
            raise self._missed_results()
        return self._follow_reset(observations, infos, following)

    def step(self, actions: Any) -> StepResult:
        """Step every copy, as `MultiAgentVecEnv.step` does."""
        self._require_reset()
        return self._follow(self.env.step(actions), _ALL, _ALL)

    def step_async(self, actions: Any) -> None:
        """Start a step."""
        self._inner("step_async")(actions)

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._follow(self._inner("step_wait")(), _ALL, _ALL)

    def send(self, actions: Any, rows: ArrayLike | None = None) -> None:
        """Start a step of some copies, as `MultiAgentVecEnv.send` does."""
        self._inner("send")(actions, rows)

    def recv(self, num_copies: int | None = None) -> ReadyBatch:
        """Wait for the first copies to finish their steps, as `MultiAgentVecEnv.recv` does."""
        *result, rows = self._inner("recv")(num_copies)
        return self._follow_ready(result, rows)

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        """The observations to return."""
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        """The result to return. Of the one that is given, only the infos may be changed."""
        return result

    def _follow_reset(
        self, observations: Any, infos: Any, following: bool
    ) -> tuple[Any, InfoBatch]:
        if not (isinstance(infos, InfoBatch) and isinstance(infos.get("agent_mask"), np.ndarray)):
            raise VecEnvTypeError(
                f"{type(self).__name__} needs the env's own infos and NumPy arrays, but {self.env} "
                "returned others. Put wrappers such as DictInfoToList and NumpyToTorch outside it."
            )
        live, began, no = infos["agent_mask"].copy(), self._base.game_began, self._nobody
        if self._following():  # there is no new result: a state is being loaded
            began[:] = False
        started = live & self._by_row(began)
        if not following and (live > started).any():
            raise self._behind("reset only some copies")
        self._live = live.copy()
        if self._keeps_observations:
            self._inner_observations = copy.deepcopy(observations)
        ended = np.zeros_like(began)
        change = Change(_ALL, _ALL, no, no, started, live, started, no, no, began, ended, ended)
        observations = self._after_reset(observations, infos, change)
        self._seen = interface.result_count(self._base)
        return observations, infos

    def _follow(self, result: Any, rows: Index, copies: Index) -> StepResult:
        base, (observations, rewards, terminated, truncated, infos) = self._base, result
        if (results := interface.result_count(base)) > self._seen + 1:
            raise self._missed_results()
        acted, live = self._live[rows].copy(), infos["agent_mask"]
        self._live[rows] = live
        if self._keeps_observations:
            self._inner_observations = copy.deepcopy(observations) if rows is _ALL else None
        finished = (terminated | truncated) & acted
        started, observed = live > (acted ^ finished), live
        ended = base.game_ended[copies]
        vanished = repeated = self._nobody[rows]
        lost = self._nobody[: len(ended)]
        if cut_short := interface.cut_short(base):
            lost = ended & np.isin(np.arange(base.num_copies)[copies], cut_short)
            repeated = finished & self._by_row(lost)
            acted = acted > repeated
        if np.count_nonzero(finished):
            vanished = finished & interface.unobserved(base)[rows]
            if base.autoreset_mode is not AutoresetMode.SAME_STEP:
                observed = live | (finished > vanished)
        flags = acted, finished, started, live, observed, vanished, repeated
        change = Change(rows, copies, *flags, base.game_began[copies], ended, lost)
        wrapped = self._after_step((observations, rewards, terminated, truncated, infos), change)
        self._seen = results
        return wrapped

    def _follow_ready(self, result: Any, rows: NDArray[np.intp]) -> ReadyBatch:
        return ReadyBatch(*self._follow(result, rows, rows[:: self._width] // self._width), rows)

    def _before_saving(self) -> None:
        if not self._following():
            raise self._behind("save the state")

    def _before_loading(self) -> None:
        self._seen = interface.result_count(self._base)

    def _by_row(self, by_copy: Flags) -> Flags:
        return by_copy.repeat(self._width)

    def _following(self) -> bool:
        return self._seen == interface.result_count(self._base)

    def _require_reset(self) -> None:
        if not self._following():
            raise self._behind("step")

    def _behind(self, doing: str) -> VecEnvStateError:
        return VecEnvStateError(
            f"Cannot {doing}, because {type(self).__name__} has missed the start of the games or a "
            "step of them, or failed in an earlier call. Call reset() on the outermost wrapper, "
            "and step only through that."
        )

    def _missed_results(self) -> VecEnvTypeError:
        return VecEnvTypeError(
            f"A wrapper under {type(self).__name__} made several steps or resets in one call, so "
            f"it cannot tell where episodes begin and end. Put {type(self).__name__} under that "
            "wrapper. To repeat actions, use frame_skip_v0 in the env's factory."
        )

    def _inner(self, name: str) -> Any:
        """The wrapped env's method, if stepping through it would bypass nothing."""
        self._require_reset()
        collects = "step_wait" if name.startswith("step") else "recv"
        if is_users(self, "step") and not is_users(self, collects):
            raise VecEnvTypeError(
                f"{name}() would bypass {type(self).__name__}'s own step(). Use step(), or "
                f"override {collects}() too."
            )
        method = getattr(self.env, name, None)
        if method is None:
            raise VecEnvTypeError(
                f"{name}() would bypass the {type(self.env).__name__} under {type(self).__name__}, "
                "which has no such method. Use step()."
            )
        return method


def vector_layers(env: AnyVectorEnv) -> Iterator[AnyVectorEnv]:
    """The wrappers from the outside in, and then the vector env."""
    while isinstance(env, VectorWrapper):
        yield env
        env = env.env
    yield env


def nearest(env: AnyVectorEnv, name: str) -> Any:
    """An attribute of the vector env, from the outermost layer that has it."""
    return getattr(next(layer for layer in vector_layers(env) if _has(layer, name)), name)


def _has(layer: object, name: str) -> bool:
    """Whether the layer itself has the name. No property is run."""
    return hasattr(type(layer), name) or name in vars(layer)
