"""One team as a TorchRL group: its specs, its entries in a result, and its actions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torchrl.data import Composite, Unbounded  # type: ignore[import-untyped]

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.batch import Batch
from supersuit_next._core.errors import NO_COPY_STEPPED, VecEnvValueError
from supersuit_next._core.infos import ROW_KEYS, InfoBatch
from supersuit_next._core.layout import Team
from supersuit_next._core.spaces import MASK_KEYS, is_maskable, mask_paths
from supersuit_next.torchrl._tensors import (
    FLAGS,
    Key,
    action_spec_of,
    bool_spec,
    keyed_leaves,
    observation_spec_of,
    observed,
    tensor_shape,
    to_array,
)

_ROOT_KEYS = (*FLAGS, "state", "next", "collector")
_NOT_INFOS = (*ROW_KEYS, *MASK_KEYS)


class Group:
    """Turns one team's rows into the entries of its group, and back.

    Args:
        first: The result of a reset, which shows what infos there are.
        with_masks: Whether the env has action masks, for any team.
    """

    def __init__(self, team: Team, num_copies: int, first: Batch, with_masks: bool) -> None:
        if team.name in _ROOT_KEYS:
            raise VecEnvValueError(
                f"TorchRL needs the key {team.name!r} for itself. Rename that team with teams=."
            )
        self.team, self.name = team, team.name
        self.size = torch.Size((num_copies, len(team.agents)))
        whose = f"of team {team.name!r}"
        self._actions = [*keyed_leaves("action", team.action, f"the action {whose}")]
        seen = [*keyed_leaves("observation", team.observation, f"the observation {whose}")]
        self.has_masks = with_masks and is_maskable(team.action.space)
        self._mask_shape = first.action_masks().shape[1:] if self.has_masks else ()
        moved = [(key,) for key in MASK_KEYS] if self.has_masks else []
        self._seen = [(key, leaf) for key, leaf in seen if leaf.path not in moved]
        self._info_shapes = dict(_numeric_infos(first.infos))

    def observation_spec(self) -> Composite:
        """The spec of what `observe` gives."""
        specs = {key: observation_spec_of(leaf, self.size) for key, leaf in self._seen}
        specs["mask"] = bool_spec(*self.size)
        if self.has_masks:
            specs["action_mask"] = bool_spec(*self.size, *self._mask_shape)
        for key, shape in self._info_shapes.items():
            specs["info", key] = Unbounded((*self.size, *shape), dtype=torch.float32)
        return Composite(specs, shape=self.size)

    def action_spec(self) -> Composite:
        """The spec of what `read_actions` takes."""
        specs = {key: action_spec_of(leaf, self.size) for key, leaf in self._actions}
        return Composite(specs, shape=self.size)

    def observe(self, batch: Batch) -> dict[Key, Any]:
        """The observations, masks and infos of a result."""
        arrays = {key: observed(leaf, batch.observations, self.size) for key, leaf in self._seen}
        arrays["mask"] = batch.infos["agent_mask"].reshape(self.size)
        if self.has_masks:
            arrays["action_mask"] = batch.action_masks().reshape(*self.size, -1)
        elif batch.infos.keys() & MASK_KEYS and is_maskable(self.team.action.space):
            raise VecEnvValueError(
                f"The infos of team {self.name!r} have an action mask, but had none at the first "
                "reset, and TorchRL's specs cannot change. Give one at every reset too."
            )
        for key, shape in self._info_shapes.items():
            arrays["info", key] = self._info(batch, key, shape).reshape(*self.size, *shape)
        return arrays

    def read_actions(self, tensordict: TensorDictBase) -> Any:
        """The group's actions, with a row per agent per copy."""
        parts = []
        for key, leaf in self._actions:
            found, shape = tensordict.get((self.name, key), None), tensor_shape(leaf, self.size)
            if not isinstance(found, torch.Tensor) or found.shape != shape:
                got = f"shape {tuple(found.shape)}" if torch.is_tensor(found) else brief(found)
                raise VecEnvValueError(
                    f"Expected a tensor of shape {shape} under {(self.name, key)}, got {got}. Have "
                    f"the policy write every entry of env.full_action_spec. {NO_COPY_STEPPED}"
                )
            part = to_array(found).reshape(-1, *leaf.shape)
            start = getattr(leaf.space, "start", 0)  # TorchRL counts choices from 0
            parts.append(part + start if np.count_nonzero(start) else part)
        return self.team.action.nest(parts)

    def _info(self, batch: Batch, key: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """One key of the infos, with zeros in the rows that lack it."""
        column, shape = batch.infos.get(key), (self.size.numel(), *shape)
        if column is None:
            return np.zeros(shape, np.float32)
        if isinstance(column, np.ndarray) and column.shape == shape and not column.dtype.hasobject:
            return column.astype(np.float32)
        values = np.zeros(shape, np.float32)  # the column holds objects, such as lists
        for row in np.flatnonzero(batch.infos[f"_{key}"]).tolist():
            value = as_numbers(column[row]) if isinstance(column, np.ndarray) else None
            if value is None or value.shape != shape[1:]:
                raise VecEnvValueError(
                    f"The info {key!r} of {self.team.who(row)} was numbers of shape {shape[1:]} at "
                    "the first reset, and TorchRL's specs cannot change. Keep it so, or leave it "
                    "out of the infos of a reset."
                )
            values[row] = value
        return values


def shows_masks(team: Team, first: Batch) -> bool:
    """Whether the team's observations, infos or legal actions show that the env has masks."""
    if not is_maskable(team.action.space):
        return False
    declared = mask_paths(team.observation.space) or first.infos.keys() & MASK_KEYS
    return bool(declared) or not first.action_masks().all()


def _numeric_infos(infos: InfoBatch) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each of the env's own keys whose values are all numbers of one shape, with that shape."""
    for key, column in infos.items():
        if isinstance(key, str) and key not in _NOT_INFOS and isinstance(column, np.ndarray):
            present = infos.get(f"_{key}")  # None if this key is itself such a mask
            if present is not None and (values := as_numbers([*column[present]])) is not None:
                yield key, values.shape[1:]
