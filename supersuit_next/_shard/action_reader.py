"""From the rows of the action buffers to the dict that an env's `step` takes."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from supersuit_next._data.layout import Agent, Team

_MOST_CHOICES = 4096


class ActionReader:
    """Reads one team's actions in one copy, each in its space's type, and none as a view."""

    def __init__(self, team: Team, arrays: list[NDArray[Any]]) -> None:
        self._team = team
        self._arrays = arrays
        self._acting: list[tuple[int, Agent]] = []
        self._lingering: list[Agent] = []
        tree, space = team.action, team.action.space
        self._choices = None
        if isinstance(space, spaces.Discrete) and space.n <= _MOST_CHOICES:
            self._choices = _scalars(int(space.start), int(space.n), arrays[0].dtype)
        self._is_array = not tree.nested and bool(tree.leaves[0].shape)

    def choose(self, listed: Collection[Agent], live: Collection[Agent]) -> None:
        """Read for the agents in `env.agents` from now on, of whom those in `live` play."""
        pairs = [pair for pair in enumerate(self._team.agents) if pair[1] in listed]
        self._acting = [pair for pair in pairs if pair[1] in live]
        self._lingering = [agent for _, agent in pairs if agent not in live]

    def read(self, actions: dict[Agent, Any]) -> None:
        """Put the chosen agents' actions into `actions`."""
        choices = self._choices
        if choices is not None:
            numbers = self._arrays[0].tolist()
            for place, agent in self._acting:
                actions[agent] = choices[numbers[place]]
        elif self._is_array:
            block = self._arrays[0].copy()
            for place, agent in self._acting:
                actions[agent] = block[place]
        else:
            for place, agent in self._acting:
                actions[agent] = self._team.action.row(self._arrays, place)
        if self._lingering:  # their rows are padding, whose actions were never judged
            for agent in self._lingering:
                actions[agent] = self._team.action.padding()


@lru_cache(maxsize=16)
def _scalars(start: int, count: int, dtype: np.dtype[Any]) -> dict[int, Any]:
    """A Discrete space's members. Looking a NumPy scalar up is twice as quick as making one."""
    return {number: dtype.type(number) for number in range(start, start + count)}
