"""Legal actions as one flat bool array per row, wherever the env keeps them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from supersuit_next._core.arrays import as_numbers, brief
from supersuit_next._core.layers import find_attribute, layers
from supersuit_next._core.layout import Agent
from supersuit_next._core.single_agent import SingleAgentEnv
from supersuit_next._core.stepper import Stepper
from supersuit_next._errors import VecEnvTypeError, VecEnvValueError, env_error

_KEY = "action_mask"


def mask_width(space: Space[Any]) -> int:
    """How many choices a row's mask covers."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    raise VecEnvTypeError(
        f"Action masks need a Discrete, MultiDiscrete or MultiBinary action space, got {space}."
    )


def action_masks(team: int, stepper: Stepper) -> NDArray[np.bool_]:
    """The masks of one team in one copy. Without one from the env, every action is legal."""
    rows = stepper.teams[team]
    space = rows.team.action.space
    masks = np.ones((len(rows.agents), mask_width(space)), np.bool_)
    widen = stepper.padder.legal_actions if stepper.padder else None
    for place, agent in enumerate(rows.agents):
        found = _find(stepper, agent) if rows.mask[place] else None
        mask = None if found is None else _flatten(found, space)
        if widen is not None and (found is None or mask is not None):
            mask = widen(agent, mask)
        if mask is not None and mask.shape == masks.shape[1:]:
            masks[place] = mask
        elif found is not None:
            raise VecEnvValueError(
                f"Copy {stepper.copy}, agent {agent!r}: expected an action mask with "
                f"{masks.shape[1]} entries for {space}, got {brief(found)}."
            )
    return masks


def _find(stepper: Stepper, agent: Agent) -> Any:
    for source in (stepper.observations.get(agent), stepper.infos.get(agent)):
        if isinstance(source, Mapping) and source.get(_KEY) is not None:
            return source[_KEY]
    # A Gymnasium env may have the method that MaskablePPO looks for.
    if stepper.begun and any(isinstance(layer, SingleAgentEnv) for layer in layers(stepper.env)):
        method = find_attribute(stepper.env, "action_masks", None)
        try:
            return None if method is None else method()
        except Exception as error:
            raise env_error(stepper.copy, "action_masks()", error) from error
    return None


def _flatten(mask: Any, space: Space[Any]) -> NDArray[np.bool_] | None:
    """A flat mask from a flat one, or from one in the form that `space.sample` takes."""
    array = as_numbers(mask)
    if array is None:  # MultiDiscrete's has an array per dimension, of any lengths
        if not isinstance(mask, tuple | list):
            return None
        parts = [part for each in mask if (part := _flatten(each, space)) is not None]
        return np.concatenate(parts) if len(parts) == len(mask) else None
    if isinstance(space, spaces.MultiBinary) and array.shape == space.shape:
        # Each entry is 0 or 1 to force that value, or 2 to leave the choice free.
        return np.stack([array != 1, array != 0], axis=-1).reshape(-1)
    return array.astype(np.bool_).reshape(-1)
