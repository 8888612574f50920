"""Calling a `BatchedEnv` once, and reading what it gave as arrays of the right shapes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import any_set, as_numbers
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError, env_error
from supersuit_next._core.layout import Agent, name_copies
from supersuit_next._core.spaces import MASK_KEYS, SpaceTree
from supersuit_next._envs.batched import BatchedResult
from supersuit_next._preprocess.plan import AgentPlan

Flags = NDArray[np.bool_]
# What an array must be: its shape after the axis of the copies, its dtype or None for any number,
# and the keys that lead to it in a nested value.
Expected = tuple[tuple[int, ...], np.dtype[Any] | None, tuple[Any, ...]]
BOOL, _ARRAY = np.dtype(bool), np.ndarray


class Chosen(NamedTuple):
    """Some of the copies that one `BatchedEnv` holds."""

    copies: Sequence[int]
    slots: NDArray[np.intp]  # their indices in the env
    where: slice | NDArray[np.intp]  # their indices in the buffers
    num_agents: int
    takes_turns: bool

    def some(self, places: NDArray[np.intp]) -> "Chosen":
        """Those at these rising places among them."""
        where = self.where
        indices = places + where.start if isinstance(where, slice) else where[places]
        slots = self.slots[places]
        return Chosen(indices.tolist(), slots, indices, self.num_agents, self.takes_turns)


class AgentGroup(NamedTuple):
    """Agents of one team whose observations, or whose actions, the env keeps in the same arrays.

    If all the env's agents have equal spaces, it stacks them, and a group is usually a whole team.
    Otherwise it keeps a dict by agent, and each agent is a group.
    """

    team: int
    first: Agent
    places: slice  # the agents' indices in their team
    columns: slice | list[int] | None  # their indices in the stacked arrays, if there are such
    tree: SpaceTree  # their own space
    plan: AgentPlan  # the first agent's, whose values go to the same cells as the others'


class BatchCall:
    """Calls `env.method(slots, *args)` when it is made. Its errors name that method and the copies.

    Attributes:
        result: What it returned: a `BatchedResult`, if it is `reset` or `step`.
    """

    __slots__ = ("chosen", "method", "result")

    def __init__(self, env: Any, method: str, chosen: Chosen, *args: Any) -> None:
        self.method, self.chosen = method, chosen
        try:
            self.result: Any = getattr(env, method)(chosen.slots.copy(), *args)
        except Exception as error:
            raise env_error(chosen.copies[0], self._name(), error) from error
        if method in ("reset", "step") and not (
            isinstance(result := self.result, BatchedResult)
            and (result.to_move is not None) == chosen.takes_turns
        ):
            raise self._wrong_kind()

    def array(self, what: str, value: Any, expected: Expected) -> NDArray[Any]:
        """The expected array in `value`. `what` is its name in an error."""
        shape, dtype, path = expected
        for key in path:
            if not (key in value if type(value) is dict else _has_entry(value, key)):
                raise self.refusal(_entry_name(what, path), value)
            value = value[key]
        shape = self.chosen.slots.shape + shape
        has_shape = type(value) is _ARRAY and value.shape == shape
        if has_shape and (value.dtype.kind in "biuf" if dtype is None else value.dtype is dtype):
            return value  # type: ignore[no-any-return]
        array = as_numbers(value)
        if array is None or array.shape != shape or (dtype is not None and array.dtype != dtype):
            kind = "numbers" if dtype is None else dtype
            needed = f"as {kind} of shape {shape}, in an array or a CPU tensor"
            found = value if array is None else array
            raise self.refusal(f"{_entry_name(what, path)} {needed}", found)
        return array

    def of_group(
        self, what: str, value: Any, group: AgentGroup, expected: Expected
    ) -> NDArray[Any]:
        """A group's part of `value`, as `(copies, agents, ...)`. `expected` is for one agent."""
        shape, dtype, path = expected
        if group.columns is None:
            return self.array(what, value, (shape, dtype, (group.first, *path)))[:, None]
        whole = self.array(what, value, ((self.chosen.num_agents, *shape), dtype, path))
        return whole[:, group.columns]

    def flags(self, what: str) -> Flags | None:
        """A field of the result as `(copies, agents)`. None if it is None, or ends no episode."""
        if (value := getattr(self.result, what)) is None:
            return None
        array = value if type(value) is _ARRAY else as_numbers(value)
        by_copy, agents = array is not None and array.ndim == 1, self.chosen.num_agents
        flags = self.array(what, value, (() if by_copy else (agents,), BOOL, ()))
        if what != "in_game" and not any_set(flags):
            return None
        return flags[:, None].repeat(agents, axis=1) if by_copy else flags

    def float32(self, rewards: NDArray[Any]) -> NDArray[np.float32]:
        """The rewards as the buffers hold them."""
        if rewards.dtype == np.float32:
            return rewards
        try:
            with np.errstate(over="raise", under="ignore"):
                return rewards.astype(np.float32)
        except FloatingPointError:
            raise self.refusal("rewards that a float32 holds", rewards) from None

    def to_move(self) -> NDArray[np.intp]:
        """The result's `to_move`, which may be out of range."""
        given = self.array("to_move", self.result.to_move, ((), None, ()))
        if given.dtype.kind == "f":
            raise self.refusal("to_move as integers", given)
        return given.astype(np.intp, copy=False)

    def given_masks(self, are_observed: bool) -> Any:
        """The result's action masks as they are, or None if it has none but any that are observed.

        Its `action_masks` come first, then those in its observations, and then those in its infos.
        """
        result = self.result
        if result.action_masks is not None or are_observed:
            return result.action_masks
        for key in MASK_KEYS if result.infos else ():
            if key in result.infos:
                return result.infos[key]
        if self.method == "reset":
            self._refuse_undeclared_mask()
        return None

    def infos(self) -> dict[Any, NDArray[Any]]:
        """Each info as `(copies, agents, ...)`."""
        if not isinstance(self.result.infos, Mapping):
            raise self.refusal("infos as a dict of arrays", self.result.infos)
        copies, agents, arrays = len(self.chosen.copies), self.chosen.num_agents, {}
        for key, given in self.result.infos.items():
            values = given if isinstance(given, np.ndarray) else as_numbers(given)
            is_movers = self.chosen.takes_turns and key in MASK_KEYS
            if values is not None and (values.shape == (copies,) or (is_movers and values.ndim)):
                values = values[:, None].repeat(agents, axis=1)
            if values is None or values.shape[:2] != (copies, agents):
                shape = f"({copies}, {agents}, ...)"
                raise self.refusal(f"infos[{key!r}] as an array of shape {shape}", given)
            arrays[key] = values
        return arrays

    def refusal(self, expected: str, found: Any) -> VecEnvValueError:
        """The error for a result that does not fit."""
        return VecEnvValueError(
            f"Expected {self._name()} to give {expected}, got {brief(found)}. BatchedResult says "
            "how each array is laid out."
        )

    def _wrong_kind(self) -> VecEnvTypeError:
        if not isinstance(self.result, BatchedResult):
            return VecEnvTypeError(
                f"Expected a BatchedResult from {self._name()}, got {brief(self.result)}."
            )
        if self.chosen.takes_turns:
            return VecEnvTypeError(
                f"The result of {self._name()} has no to_move, which make_turn_based needs. If "
                "its agents all act at once, use make_vec."
            )
        return VecEnvTypeError(
            f"The result of {self._name()} has to_move, so it is a turn-based game. Use "
            "make_turn_based."
        )

    def _refuse_undeclared_mask(self) -> None:
        """Only what the space declares is read, so any other mask would be dropped in silence."""
        seen = self.result.observations
        for each in (seen, *seen.values()) if isinstance(seen, Mapping) else ():
            if isinstance(each, Mapping) and any(key in each for key in MASK_KEYS):
                expected = "its masks as action_masks, as observation_space does not declare them"
                raise self.refusal(expected, each)

    def _name(self) -> str:
        return f"{self.method}() of the BatchedEnv that holds {name_copies(self.chosen.copies)}"


def _entry_name(what: str, path: tuple[Any, ...]) -> str:
    return what + "".join(f"[{key!r}]" for key in path)


def _has_entry(value: Any, key: Any) -> bool:
    if isinstance(value, Mapping):
        return key in value
    return isinstance(value, tuple | list) and type(key) is int and key < len(value)
