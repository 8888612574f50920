"""The one `VectorEnv`. It reads its arguments, and the engine does the rest."""

from __future__ import annotations

import copy as copying
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from supersuit_next._backends.in_process import InProcess
from supersuit_next._core.arguments import count, refuse_own_methods
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch, register_infos_with_torch
from supersuit_next._core.options import OLD_NAMES, ResetOptions
from supersuit_next._core.pickling import WithEdits
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.engine import Engine
from supersuit_next._envs.building import unwrap
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.selection import (
    chosen_copies,
    copies_of_rows,
    read_mask,
    take_reset_mask,
)

Seed: TypeAlias = int | np.integer[Any] | Sequence[int | None] | NDArray[np.integer[Any]] | None
StepResult: TypeAlias = tuple[
    Any, NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], InfoBatch
]
"""What `step` returns: observations, rewards, terminated, truncated and infos."""

CANNOT_CLONE_TEAMS = (
    "A vector env of teams, or a view of one, can be neither cloned nor used as a copy. Call "
    "make_teams again with the factory, and with num_copies for more copies."
)
CANNOT_CLONE_GAMES = (
    "A vector env of turn-based games, or a view of one, can be neither cloned nor used as a copy. "
    "Call make_turn_based again with the factory, and with num_copies for more copies."
)


class ReadyBatch(NamedTuple):
    """What `recv` returns: the five results of `step` for some whole copies, and their rows.

    Attributes:
        observations: One for each of `rows`.
        rewards: Likewise.
        terminated: Likewise.
        truncated: Likewise.
        infos: Batched over `rows`.
        rows: The row numbers, in rising order. Pass them to `send` with the next actions.
    """

    observations: Any
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    infos: InfoBatch
    rows: NDArray[np.intp]


class MultiAgentVecEnv(CopyAccess, VectorEnv[Any, Any, NDArray[Any]]):  # type: ignore[override]
    """Copies of a parallel env as one Gymnasium vector env, with a row per agent per copy.

    Row `c * A + j` is `possible_agents[j]` of copy `c`, for good. While its agent is not in the
    game, a row holds padding, and `infos["agent_mask"]` is False. Make one with `make_vec`.

    Attributes:
        num_envs: The number of rows.
        possible_agents: The agents of one copy, in the order of its rows.
        row_agents: The agent of each row.
        row_copies: The copy of each row.
        single_observation_space: The observation space of one row.
        single_action_space: The action space of one row.
    """

    def __init__(self, _engine: Engine, _team: int = 0) -> None:
        super().__init__(_engine)
        self._team = _team
        team = _engine.layout.teams[_team]
        self.possible_agents: list[Any] = list(team.agents)
        self.num_envs = self.num_copies * len(team.agents)
        self.row_agents: list[Any] = self.possible_agents * self.num_copies
        self.row_copies: NDArray[np.int64] = np.arange(self.num_envs) // len(team.agents)
        # Copies, so that sampling from them never advances a generator that an env uses.
        self.single_observation_space = copying.deepcopy(team.observation.space)
        self.single_action_space = copying.deepcopy(team.action.space)

    @cached_property  # a batched Box takes four times the memory of a batch, and is seldom needed
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        """The space of a batch of observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        """The space of a batch of actions."""
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def episode_starts(self) -> NDArray[np.bool_]:
        """For each row: whether the observation last returned is the first of its agent's episode.

        That follows a reset or a birth. After `recv`, index it with the batch's `rows`.
        """
        return self._batcher.episode_starts(self._team)

    def reset(self, *, seed: Seed = None, options: ResetOptions = None) -> tuple[Any, InfoBatch]:
        """Begin new games, and return every row's observation and the infos.

        It also recovers from any error or interrupt, and ends a step that is under way.

        Args:
            seed: Copy 0 gets an int as it is, and the others get distinct seeds derived from it.
                A list has one seed or None per copy. With None, a first reset draws fresh entropy
                and later ones continue each copy's stream.
            options: A dict, or one per copy, for this reset only. A dict's `"reset_mask"`, a bool
                per row, limits the reset to the copies whose live rows are all selected. Each env
                gets its own copy of its options.
        """
        register_infos_with_torch()
        mask, options = take_reset_mask(options, lambda given: read_mask(given, self.num_envs))
        batch = self._reset(seed, options, mask)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        return batch.observations, batch.infos

    def step(self, actions: Any) -> StepResult:
        """Step every copy, and return observations, rewards, terminated, truncated and infos.

        Args:
            actions: One per row, batched as `action_space` is: arrays, nested lists or CPU
                tensors. Those of padding rows are ignored. If any is refused, no copy steps.
        """
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Start a step. Workers begin at once, and the caller may reuse `actions`."""
        self._engine.send((actions,))

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._engine.receive_all()[0][:]

    def send(self, actions: Any, rows: ArrayLike | None = None) -> None:
        """Start a step of some copies, without waiting for any other. `recv` collects it.

        Args:
            actions: One for each of `rows`.
            rows: All the rows of copies that are not stepping, as `recv` gave them. None is every
                row, as after a reset.
        """
        rows = np.arange(self.num_envs) if rows is None else rows
        team = self._engine.layout.teams[self._team]
        self._send(actions, *copies_of_rows(rows, team, self.num_copies))

    def recv(self, num_copies: int | None = None) -> ReadyBatch:
        """Wait for the first copies to finish the steps that `send` started.

        Copies come back in the order in which they finished, so none starves, and the batch is
        sorted by row. Each copy's trajectory is the one that `step` gives for the same actions.

        Args:
            num_copies: How many to return. None is all that are ready, and at least one.
        """
        wanted = None if num_copies is None else count("num_copies", num_copies, least=1)
        copies, batch = self._receive(wanted)
        return ReadyBatch(*batch, self._engine.layout.teams[self._team].row_numbers(copies))

    def action_masks(self, copies: Copies = None) -> NDArray[np.bool_]:
        """The legal actions of each row, for the observations last returned.

        They come from `observation["action_mask"]`, `info["action_mask"]` or the env's own
        `action_masks()`. A row with none, and a padding row, may take any action that its agent
        has. A mask is `n` wide for Discrete, `sum(nvec)` for MultiDiscrete, and `2 * n` for
        MultiBinary. Any other size is an error, and so are other values, such as logits.

        Both `action_mask` and `action_masks` work in each place, and in an observation wherever
        its space declares them. The env's may be an attribute or a method. That may take the
        agent, or give every agent's mask, as a dict or in the order of `possible_agents`. Such a
        dict may also stand beside the agents' observations or infos. If a wrapper drops the masks
        that the env's observations have, there is a warning.

        After the first call the masks come with every result, so asking costs no trip to a worker.
        The env's method is then called after each `step`, `reset` and `call`.
        """
        return self._engine.action_masks(self._team, chosen_copies(copies, self.num_copies))

    def render(self) -> tuple[Any, ...]:
        """A frame per row. Each copy is rendered once, and its rows share that frame."""
        return tuple(frame for frame in super().render() for _ in self.possible_agents)

    def __repr__(self) -> str:
        name = self.metadata.get("name")
        return (
            f"{type(self).__name__}({f'{name}, ' if name else ''}num_copies={self.num_copies}, "
            f"num_envs={self.num_envs}, num_workers={self.num_workers})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return around, (WithEdits(unwrap(self)[0]), dict(self._engine.options))

    def __copy__(self) -> MultiAgentVecEnv:
        return copying.deepcopy(self)  # two vector envs must never step one env

    def _load(self, state: State, *, truncate: bool) -> tuple[Any, InfoBatch]:
        register_infos_with_torch()
        batch = self._resume(state, truncate)
        return batch.observations, batch.infos

    def _resume(self, state: State, truncate: bool) -> Batch:
        return self._engine.load(state, truncate=truncate)[self._team]

    # A view of one team overrides the next three, as it does `step_async` and `step_wait`.

    def _reset(self, seed: Seed, options: ResetOptions, mask: NDArray[np.bool_] | None) -> Batch:
        return self._engine.reset(seed, options, None if mask is None else (mask,))[0]

    def _send(self, actions: Any, rows: NDArray[np.intp], copies: list[int]) -> None:
        self._engine.send((actions,), (rows,), copies)

    def _receive(self, num_copies: int | None) -> tuple[list[int], Batch]:
        copies, batches = self._engine.receive(num_copies)
        return copies, batches[0]


@unwrap.register
def _only_copy(envs: MultiAgentVecEnv) -> tuple[Any, dict[str, Any]]:
    """The env inside and the options, so that it can be cloned or be a copy of another."""
    engine = envs._engine
    engine.require("use its env", phases.OPEN)
    if engine.layout.teams[0].name:
        raise VecEnvTypeError(CANNOT_CLONE_TEAMS)
    if engine.spec.turn_based:
        raise VecEnvTypeError(CANNOT_CLONE_GAMES)
    if engine.local is None or envs.num_copies > 1 or engine.spec.batched:
        raise VecEnvTypeError(
            f"Only a one-copy vector env in this process can be cloned or used as a copy, but "
            f"got {envs!r}. Pass a factory of the parallel env instead."
        )
    refuse_own_methods(envs, "a wrapper of the parallel env")
    return engine.local.source(0), {k: v for k, v in engine.options.items() if k != OLD_NAMES}


@unwrap.register
def _no_copy(wrapper: VectorWrapper) -> NoReturn:
    raise VecEnvTypeError(
        f"{type(wrapper).__name__} is a vector wrapper, so it can be neither cloned nor used as a "
        "copy. Pass the env without it, and put it round the vector env that has all the copies."
    )


def around(env: Any, options: Mapping[str, Any]) -> MultiAgentVecEnv:
    """A one-copy vector env around that very instance."""
    # A factory that kept the instance would look like someone who watches it.
    factory = (lambda: env) if options.get("on_failure") == "restart" else [env].pop
    return MultiAgentVecEnv(Engine(InProcess(1), [factory], options, can_rebuild=False))
