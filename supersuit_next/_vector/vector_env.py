"""The one `VectorEnv`. It reads its arguments, and the engine does the rest."""

from __future__ import annotations

import copy as copying
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from supersuit_next._backends.in_process import InProcess
from supersuit_next._core.batch import StepResult
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.options import OLD_NAMES
from supersuit_next._core.pickling import WithEdits
from supersuit_next._core.stacks import refuse_own_methods
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._envs.building import unwrap
from supersuit_next._resume.engine import ResumableEngine
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.form import ReadyBatch
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import BaseStepper, Seed, Stepped
from supersuit_next._vector.selection import (
    chosen_copies,
)

CANNOT_CLONE_TEAMS = (
    "A vector env of teams, or a view of one, can be neither cloned nor used as a copy. Call "
    "make_teams again with the factory, and with num_copies for more copies."
)
CANNOT_CLONE_GAMES = (
    "A vector env of turn-based games, or a view of one, can be neither cloned nor used as a copy. "
    "Call make_turn_based again with the factory, and with num_copies for more copies."
)


class OneBatch(CopyAccess, Stepped[tuple[Any, InfoBatch], StepResult, ReadyBatch]):
    """What the vector envs share that give one batch, and not one per team.

    Attributes:
        num_envs: The number of rows.
        single_observation_space: The observation space of one row.
        single_action_space: The action space of one row.
    """

    def __init__(self, engine: Engine, stepper: BaseStepper, handle: EnvHandle) -> None:
        super().__init__(engine, stepper, handle)
        (team,) = handle.form.teams
        self.num_envs = handle.form.num_rows(team)
        # Copies, so that sampling from them never advances a generator that an env uses.
        self.single_observation_space = copying.deepcopy(team.observation.space)
        self.single_action_space = copying.deepcopy(team.action.space)

    @cached_property  # a batched Box takes four times the memory of a batch, and is seldom needed
    def observation_space(self) -> Space[Any]:
        """The space of a batch of observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:
        """The space of a batch of actions."""
        return batch_space(self.single_action_space, self.num_envs)

    def action_masks(self, copies: Copies = None, *, final: bool = False) -> NDArray[np.bool_]:
        """The legal actions of each row, for the observations last returned.

        They come from `observation["action_mask"]`, `info["action_mask"]` or the env's own
        `action_masks()`. A row with none, a padding row and a terminated one may take any action
        that its agent has. A mask is `n` wide for Discrete, `sum(nvec)` for MultiDiscrete, and
        `2 * n` for MultiBinary. A Tuple or Dict has those of its parts, one after another. Any
        other size is an error, and so are other values, such as logits.

        Both `action_mask` and `action_masks` work in each place, and in an observation wherever
        its space declares them. The env's may be an attribute or a method, or SMAC's
        `get_avail_actions`. That may take the agent, or give every agent's mask, as a dict or in
        the order of `possible_agents`. Such a dict may also stand beside the agents' observations
        or infos. It is an error if a wrapper loses the masks that the env's observations have.

        After the first call the masks come with every result, so asking costs no trip to a worker.
        The env's method is then called after each `step`, `reset` and `call`.

        Args:
            copies: Whose rows to give. None is every copy's.
            final: Whether a row that the last step truncated gets just the mask that the env
                gave with its last observation, to bootstrap from. It is an error if an env with
                masks gave none. Masks must have been asked for before that step.
        """
        return self._games.action_masks(0, chosen_copies(copies, self.num_copies), final)

    def __repr__(self) -> str:
        name = self.metadata.get("name")
        return (
            f"{type(self).__name__}({f'{name}, ' if name else ''}num_copies={self.num_copies}, "
            f"num_envs={self.num_envs}, num_workers={self.num_workers})"
        )


class MultiAgentVecEnv(OneBatch, VectorEnv[Any, Any, NDArray[Any]]):  # type: ignore[override]
    """Copies of a parallel env as one Gymnasium vector env, with a row per agent per copy.

    Row `c * A + j` is `possible_agents[j]` of copy `c`, for good. While its agent is not in the
    game, or waits, a row holds padding, and `infos["agent_mask"]` is False. Make one with
    `make_vec`.

    Attributes:
        possible_agents: The agents of one copy, in the order of its rows.
        row_copies: The copy of each row.
    """

    def __init__(
        self, _engine: Engine, _stepper: BaseStepper | None = None, _handle: EnvHandle | None = None
    ) -> None:
        super().__init__(_engine, _stepper or _engine, _handle or EnvHandle(_engine))
        self.possible_agents: list[Any] = list(self._handle.form.teams[0].agents)
        self.row_copies: NDArray[np.int64] = np.arange(self.num_envs) // len(self.possible_agents)

    @cached_property
    def row_agents(self) -> list[Any]:
        """The agent of each row."""
        return self.possible_agents * self.num_copies

    @property
    def episode_starts(self) -> NDArray[np.bool_]:
        """For each row: whether the observation last returned is the first of its agent's episode.

        That follows a reset or a birth. After `recv`, index it with the batch's `rows`.
        """
        return self._batcher.episode_starts(self._handle.team_numbers[0])

    def render(self) -> tuple[Any, ...]:
        """A frame per row. Each copy is rendered once, and its rows share that frame."""
        return tuple(frame for frame in super().render() for _ in self.possible_agents)

    def __reduce__(self) -> tuple[Any, ...]:
        return around, (WithEdits(unwrap(self)[0]), dict(self._engine.options))

    def __copy__(self) -> MultiAgentVecEnv:
        return copying.deepcopy(self)  # two vector envs must never step one env

    def _seed_np_random(self, seed: Seed) -> None:
        if isinstance(seed, int | np.integer):  # Gymnasium keeps a generator of its own
            VectorEnv.reset(self, seed=int(seed))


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
    return MultiAgentVecEnv(ResumableEngine(InProcess(1), [factory], options, can_rebuild=False))
