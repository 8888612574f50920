"""What all our wrappers share: following who is in the game, and passing everything else on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from supersuit_next._api.vector_env import MultiAgentVecEnv, ReadyBatch, Seed, StepResult
from supersuit_next._data.infos import InfoBatch
from supersuit_next._util.arguments import brief
from supersuit_next._util.errors import VecEnvAttributeError, VecEnvStateError, VecEnvTypeError
from supersuit_next._util.options import ResetOptions

AnyVectorEnv: TypeAlias = VectorEnv[Any, Any, Any]
Flags: TypeAlias = NDArray[np.bool_]
Index: TypeAlias = slice | NDArray[np.intp]

if TYPE_CHECKING:
    _VectorWrapper: TypeAlias = VectorWrapper[Any, Any, Any, Any, NDArray[Any]]
else:  # it takes no type arguments before Gymnasium 1.4
    _VectorWrapper = VectorWrapper

_ALL = slice(None)


class Change(NamedTuple):
    """What one call did to the rows that it returned. Each array has an entry per such row."""

    rows: Index  # all of them, except after `recv`
    copies: Index
    acted: Flags  # its action was used: the transition is real
    finished: Flags  # its agent's episode ended, which a sticky flag alone does not mean
    started: Flags  # it holds an agent's first observation, after a reset or a birth
    live: Flags  # its next action will be used


class MultiAgentVecWrapper(_VectorWrapper):
    """The base of the wrappers in `sn.wrappers`.

    It wraps a `MultiAgentVecEnv`, which may already be under other vector wrappers, and offers all
    that the env does: `call`, `state`, `action_masks`, `row_agents`, `seeds`, `with` and the rest.
    `step_async`, `step_wait`, `send` and `recv` go through the wrapper as `step` does. They are
    refused if a wrapper underneath lacks them, since they would bypass it.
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

    def __init__(self, env: AnyVectorEnv) -> None:
        *_, base = vector_layers(env)
        if not isinstance(base, MultiAgentVecEnv):
            raise VecEnvTypeError(
                f"{type(self).__name__} wraps a Gymnasium vector env made by make_vec, or a view "
                f"of one team, but got {brief(env)}. Wrap that, before any SB3 adapter."
            )
        super().__init__(env)
        self._base = base
        self._width = len(base.possible_agents)
        self._live = np.zeros(base.num_envs, np.bool_)
        self._resets = 0  # the engine's count of them, when this last saw one
        self._following = False  # it has seen a reset, and has handled every result since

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
        observations, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        if not (isinstance(infos, InfoBatch) and isinstance(infos.get("agent_mask"), np.ndarray)):
            raise VecEnvTypeError(
                f"{type(self).__name__} needs the env's own infos and NumPy arrays, but {self.env} "
                "returned others. Put wrappers such as DictInfoToList and NumpyToTorch outside it."
            )
        live = infos["agent_mask"].copy()
        started = live & (self._by_row(self._base.game_began) | ~self._live)
        nobody = np.zeros_like(live)
        self._live, self._following = live.copy(), False
        change = Change(_ALL, _ALL, nobody, nobody, started, live)
        observations = self._after_reset(observations, infos, change)
        self._following, self._resets = True, self._base._engine.resets
        return observations, infos

    def step(self, actions: Any) -> StepResult:
        """Step every copy, as `MultiAgentVecEnv.step` does."""
        self._require_reset()
        return self._follow(self.env.step(actions), _ALL, _ALL)

    def step_async(self, actions: Any) -> None:
        """Start a step."""
        self._require_reset()
        self._inner("step_async")(actions)

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        self._require_reset()
        return self._follow(self._inner("step_wait")(), _ALL, _ALL)

    def send(self, actions: Any, rows: ArrayLike | None = None) -> None:
        """Start a step of some copies, as `MultiAgentVecEnv.send` does."""
        self._require_reset()
        self._inner("send")(actions, rows)

    def recv(self, num_copies: int | None = None) -> ReadyBatch:
        """Wait for the first copies to finish their steps, as `MultiAgentVecEnv.recv` does."""
        self._require_reset()
        *result, rows = self._inner("recv")(num_copies)
        return ReadyBatch(*self._follow(result, rows, rows[:: self._width] // self._width), rows)

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        """The observations to return. Those given may be views, so must not be kept or changed."""
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        """The result to return. Likewise, only its infos may be changed."""
        return result

    def _follow(self, result: Any, rows: Index, copies: Index) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        acted, live = self._live[rows].copy(), infos["agent_mask"]
        self._live[rows], self._following = live, False
        finished = (terminated | truncated) & acted
        change = Change(rows, copies, acted, finished, live > (acted ^ finished), live)
        wrapped = self._after_step((observations, rewards, terminated, truncated, infos), change)
        self._following = True
        return wrapped

    def _by_row(self, by_copy: Flags) -> Flags:
        return by_copy.repeat(self._width)

    def _earned(self, change: Change) -> Flags:
        """The rows whose reward is an agent's: those that acted, and those born in mid-game."""
        if not np.count_nonzero(change.started):
            return change.acted
        began = self._by_row(self._base.game_began[change.copies])
        return change.acted | (change.started & ~began)

    def _observed(self, change: Change) -> Flags:
        """The rows that hold an agent's observation after a step, and not padding."""
        if self._base.autoreset_mode is AutoresetMode.SAME_STEP:
            return change.live
        return change.live | change.finished

    def _require_reset(self) -> None:
        if not self._following or self._resets != self._base._engine.resets:
            raise VecEnvStateError(
                f"Cannot step, because {type(self).__name__} has not seen the games begin, or "
                "failed in an earlier call. Call reset() on the outermost wrapper."
            )

    def _inner(self, name: str) -> Any:
        kind, base = type(self), MultiAgentVecWrapper
        collects = "step_wait" if name.startswith("step") else "recv"
        if kind.step is not base.step and getattr(kind, collects) is getattr(base, collects):
            raise VecEnvTypeError(
                f"{name}() would bypass {kind.__name__}'s own step(). Use step(), or override "
                f"{collects}() too."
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
