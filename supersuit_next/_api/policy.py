"""One way to call a policy, whether it is a plain function or a Stable-Baselines3 model."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._util.arguments import brief, choose
from supersuit_next._util.errors import VecEnvTypeError


class Model(Protocol):
    """Anything with a `predict` like Stable-Baselines3's, which returns `(actions, state)`."""

    @property
    def predict(self) -> Callable[..., Any]: ...


Policy: TypeAlias = Callable[[Any], Any] | Model
"""A function from a batch of observations to a batch of actions, or a Stable-Baselines3 model."""


class PolicyRunner:
    """A policy that plays a fixed set of rows, and what it remembers about them.

    Args:
        policy: A function from a batch of observations to a batch of actions, or a model.
        num_rows: How many rows it plays.
        deterministic: Whether a model takes its likeliest action, rather than sampling one.
        name: What error messages call the policy.

    Attributes:
        memory: A recurrent model's hidden state: arrays with the rows on axis 1. Each call puts
            new arrays here, so putting the earlier value back undoes the call.
    """

    def __init__(
        self, policy: Policy, num_rows: int, *, deterministic: bool, name: str = "the policy"
    ) -> None:
        self._num_rows = num_rows
        self._deterministic = choose("deterministic", deterministic, (True, False))
        self._name = name
        self.memory: Any = None
        # `predict` comes first, because a model's torch module is also callable.
        self._is_model = hasattr(policy, "predict")
        self._function: Any = getattr(policy, "predict", policy)
        if isinstance(policy, type) or not callable(self._function):
            raise VecEnvTypeError(
                f"Expected {name} to be a function from a batch of observations to a batch of "
                f"actions, or a Stable-Baselines3 model, got {brief(policy)}."
            )
        self._keywords = _keywords(self._function) if self._is_model else frozenset()

    def __call__(
        self,
        observations: Any,
        episode_start: NDArray[np.bool_],
        action_masks: Callable[[], NDArray[np.bool_]],
        rows: NDArray[np.intp] | None = None,
    ) -> Any:
        """The policy's actions, which are not checked here.

        Args:
            observations: A batch, which the policy may keep or change.
            episode_start: For each row: whether this is its agent's first observation.
            action_masks: Gives the batch's masks. It is called only for a model that takes them.
            rows: Which rows the batch holds. None is all.
        """
        if not self._is_model:
            return self._function(observations)
        memory = self.memory
        if rows is not None and memory is not None:
            memory = tuple(part[:, rows] for part in memory)
        offered = {
            "state": memory,
            "episode_start": episode_start.copy(),
            "deterministic": self._deterministic,
            "action_masks": action_masks() if "action_masks" in self._keywords else None,
        }
        result = self._function(observations, **{key: offered[key] for key in self._keywords})
        if not isinstance(result, tuple) or len(result) != 2:
            raise VecEnvTypeError(
                f"Expected the predict() of {self._name} to return (actions, state), as in "
                f"Stable-Baselines3, got {brief(result)}. If it returns only actions, pass the "
                "method itself: model.predict."
            )
        actions, memory = result
        self.memory = memory if rows is None or memory is None else self._merged(memory, rows)
        return actions

    def _merged(self, parts: Any, rows: NDArray[np.intp]) -> tuple[NDArray[Any], ...]:
        """The hidden state of all rows, given the new state of some."""
        merged = []
        for index, part in enumerate(parts):
            if self.memory is None:
                whole = np.zeros((len(part), self._num_rows, *part.shape[2:]), part.dtype)
            else:
                whole = self.memory[index].copy()
            whole[:, rows] = part
            merged.append(whole)
        return tuple(merged)


def _keywords(predict: Callable[..., Any]) -> frozenset[str]:
    """Those of Stable-Baselines3's keywords that `predict` takes."""
    usual = frozenset(("state", "episode_start", "deterministic"))
    try:
        parameters = inspect.signature(predict).parameters
    except (TypeError, ValueError):  # written in C
        return usual
    named = (usual | {"action_masks"}).intersection(parameters)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return named | usual if takes_any else named
