"""What counts as a policy, and what passes between it and the games that it plays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.layout import Team, Unification
from supersuit_next._core.states import State


class Model(Protocol):
    """Anything with a `predict` like Stable-Baselines3's, which returns `(actions, state)`."""

    @property
    def predict(self) -> Callable[..., Any]: ...


class Seats(NamedTuple):
    """The rows that a policy plays: one for each agent of `team`, in every copy."""

    team: Team
    num_copies: int
    deterministic: bool  # whether a model takes its likeliest action
    name: str  # what error messages call the policy
    unification: Unification  # what `pad`, `agent_id` and `teams` have done to the rows
    shown_by: object = None  # what `evaluate` was given, if the observations pass through that

    @property
    def is_evaluated(self) -> bool:
        """Whether it plays rows that `evaluate` was given, and is not an opponent or in a match."""
        return self.shown_by is not None

    @property
    def num_rows(self) -> int:
        """The number of rows in all copies."""
        return self.num_copies * len(self.team.agents)


class Request(NamedTuple):
    """Some rows that need actions. Each array has an entry for each of `rows`.

    Attributes:
        live: Whether the row's action will be used. It is False for padding.
        starts: Whether the row holds its agent's first observation of an episode.
        action_masks: Returns the legal actions. It is a function, since most policies need none.
        move_seeds: Returns seeds that depend only on the game, the agent and its count of moves.
            Given a number, it returns seeds that change only once in so many moves.
        whole: Whether this request, and every other to this player, holds all the rows.
        waiting: Whether the row's agent sits this step out, so that its memory must stay as it is.
            It may be None if no agent does.
    """

    rows: NDArray[np.intp]
    observations: Any
    live: NDArray[np.bool_]
    starts: NDArray[np.bool_]
    action_masks: Callable[[], NDArray[np.bool_]]
    move_seeds: Callable[..., NDArray[np.uint64]]
    whole: bool
    waiting: NDArray[np.bool_] | None = None


class Move(NamedTuple):
    """The actions that a policy proposes, which nobody has checked yet.

    Call `played` once the copies have taken them. Only then does the policy update its memory, so
    a step that is refused can be tried again.
    """

    actions: Any
    played: Callable[[], None] = lambda: None


class Player(ABC):
    """Calls one policy for a fixed set of rows, and holds what it remembers about their games."""

    keeps_score = False

    @abstractmethod
    def propose(self, request: Request) -> Move:
        """Choose actions. The player's memory must not change until the move's `played`."""

    def begin(self, copies: NDArray[np.intp], game_seeds: NDArray[np.uint64]) -> None:
        """Start playing the current games of these copies."""

    def score(self, copies: NDArray[np.intp], outcomes: NDArray[np.int8]) -> None:
        """Record whether the learner won (1), drew (0) or lost (-1) each copy's game."""

    def save(self) -> State:
        """The player's memory as plain data, which may share arrays with the player."""
        return {}

    def load(self, state: State) -> None:
        """Restore what `save` returned, here or in another player of the same policy."""


class LibraryPolicy(ABC):
    """A policy of this library. It may play in several places at once, as a `Player` in each."""

    @abstractmethod
    def _player(self, seats: Seats) -> Player:
        """Make a new player for these rows."""

    @abstractmethod
    def _identity(self, name: str) -> State:
        """See `policy_identity`."""


Policy: TypeAlias = Callable[..., Any] | Model | LibraryPolicy
"""A function from a batch of observations to a batch of actions, a Stable-Baselines3 model, a
`FrozenPolicy`, a `RandomPolicy` or an `OpponentPool`.

A function, or a model's `predict`, also gets each of these that it has as a parameter with no
default, with an entry for each row of the batch:

- `action_masks`: its legal actions.
- `agent_mask`: whether its action will be used. It is False for padding.
- `episode_start`: whether this is its agent's first observation of an episode.
- `row_copies` and `row_agents`: its copy and its agent.
- `rows`: a number that stands for that copy and agent, under which to keep a memory.

It gets the first three even if their default is None.
"""


def check_policy(policy: Any, name: str) -> None:
    """Raise unless it is a `Policy`."""
    function = getattr(policy, "predict", policy)
    if isinstance(policy, type) or not (callable(function) or isinstance(policy, LibraryPolicy)):
        raise VecEnvTypeError(
            f"Expected {name} to be a function from a batch of observations to a batch of actions, "
            f"a Stable-Baselines3 model, a FrozenPolicy, a RandomPolicy() or an OpponentPool, got "
            f"{brief(policy)}."
        )


def is_by_side(policy: Any) -> bool:
    """Whether it is a dict of policies, and not one policy that is a mapping of its layers."""
    return isinstance(policy, Mapping) and not (callable(policy) or hasattr(policy, "predict"))


def by_side(what: str, policy: Any, sides: Iterable[Any]) -> Mapping[Any, Policy]:
    """Read an argument that is a dict by team or by player, one policy for all `sides`, or None."""
    if policy is None or is_by_side(policy):
        return dict(policy or {})
    check_policy(policy, f"{what}, unless it is a dict with a policy for each side,")
    return dict.fromkeys(sides, policy)


def policy_identity(policy: Any, name: str) -> State:
    """What must be equal between the policy that saved a state and the one that loads it.

    The keys are phrases for the error message, in which the policy is called `name`.
    """
    if isinstance(policy, LibraryPolicy):
        return policy._identity(name)
    return {f"{name} as": "a model" if hasattr(policy, "predict") else "a function"}
