"""What counts as a policy, and how each kind is asked for actions."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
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
    shown_by: object = None  # the outermost wrapper that the observations pass through, if any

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
        whole: Whether this request, and every other to this player, holds all the rows.
    """

    rows: NDArray[np.intp]
    observations: Any
    live: NDArray[np.bool_]
    starts: NDArray[np.bool_]
    action_masks: Callable[[], NDArray[np.bool_]]
    move_seeds: Callable[[], NDArray[np.uint64]]
    whole: bool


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
"""

_EXTRAS: Mapping[str, Callable[[Request, Team], Any]] = {
    "action_masks": lambda request, team: request.action_masks(),
    "agent_mask": lambda request, team: request.live.copy(),
    "episode_start": lambda request, team: request.starts.copy(),
    "row_copies": lambda request, team: request.rows // len(team.agents),
    "row_agents": lambda request, team: [team.agents[i] for i in request.rows % len(team.agents)],
    "rows": lambda request, team: request.rows.copy(),
}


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


def bare_player(policy: Any, seats: Seats) -> Player:
    """The player for a function or a model. It passes the observations on unchanged."""
    # `predict` comes first, because a model's torch module is also callable.
    if hasattr(policy, "predict"):
        return _ModelPlayer(policy.predict, seats)
    return _FunctionPlayer(policy, seats)


class _FunctionPlayer(Player):
    def __init__(self, function: Callable[..., Any], seats: Seats) -> None:
        self._function, self._seats = function, seats
        try:
            self._parameters = [*inspect.signature(function).parameters.values()]
        except (TypeError, ValueError):  # written in C, so it may take anything
            self._parameters = [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)]
        # A parameter with a default gets no extra: in `lambda obs, rows=rows: ...` the user set it.
        required = {
            each.name
            for each in self._parameters[1:]
            if each.default is each.empty
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        self._extras, self._unknown = required & _EXTRAS.keys(), required - _EXTRAS.keys()

    def propose(self, request: Request) -> Move:
        return Move(self._call(request))

    def _call(self, request: Request, **more: Any) -> Any:
        extras = {name: _EXTRAS[name](request, self._seats.team) for name in self._extras}
        try:
            return self._function(request.observations, **extras, **more)
        except TypeError as error:
            # Unknown parameters are not refused up front, because a decorator may supply them.
            if unknown := sorted(self._unknown - more.keys()):
                error.add_note(f"A policy can ask for {list(_EXTRAS)}, but not for {unknown}.")
            raise


class _ModelPlayer(_FunctionPlayer):
    def __init__(self, predict: Callable[..., Any], seats: Seats) -> None:
        super().__init__(predict, seats)
        self._takes = {each.name for each in self._parameters}
        if any(each.kind is each.VAR_KEYWORD for each in self._parameters):
            self._takes |= {"state", "episode_start", "deterministic"}
        self._extras |= self._takes & {"action_masks", "episode_start"}
        self._memory: Any = None  # a recurrent model's state: arrays with the rows on axis 1

    def propose(self, request: Request) -> Move:
        memory = self._memory
        if memory is not None and not request.whole:
            memory = tuple(part[:, request.rows] for part in memory)
        offered = {"state": memory, "deterministic": self._seats.deterministic}
        result = self._call(request, **{key: offered[key] for key in offered.keys() & self._takes})
        if not isinstance(result, tuple) or len(result) != 2:
            raise VecEnvTypeError(
                f"Expected the predict() of {self._seats.name} to return (actions, state), as in "
                f"Stable-Baselines3, got {brief(result)}. If it returns only actions, pass the "
                "method itself: model.predict."
            )
        actions, memory = result
        if memory is not None and not request.whole:
            memory = self._merged(memory, request.rows)
        return Move(actions, partial(setattr, self, "_memory", memory))

    def save(self) -> State:
        return {"memory": self._memory}

    def load(self, state: State) -> None:
        self._memory = state["memory"]

    def _merged(self, parts: Any, rows: NDArray[np.intp]) -> tuple[NDArray[Any], ...]:
        """The recurrent state of all rows, with `parts` as the new state of `rows`."""
        merged = []
        for index, part in enumerate(parts):
            if self._memory is None:
                whole = np.zeros((len(part), self._seats.num_rows, *part.shape[2:]), part.dtype)
            else:
                whole = self._memory[index].copy()
            whole[:, rows] = part
            merged.append(whole)
        return tuple(merged)
