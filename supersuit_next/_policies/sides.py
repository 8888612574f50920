"""Who are partners, and which side won."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Agent, TeamRule, group_agents, name_prefix

_NO_SIDE = "player"  # the usual name for everyone at a table, whoever their partners are


def side_of_each(members: Mapping[Any, Sequence[Agent]], rule: TeamRule | None) -> dict[Any, str]:
    """The name of the side of each team or player.

    Args:
        members: The agents of each. A player's are itself alone.
        rule: A `sides=` argument, over the keys of `members`. With None the agents' names decide:
            `red_0` and `red_1` are partners, unless that would leave them nobody to play against.
    """
    if rule is not None:
        sides = _grouped(list(members), rule)
        found = {each: side for side, partners in sides.items() for each in partners}
        return {each: found[each] for each in members}
    by_name = {}
    for each, agents in members.items():
        prefix, *others = {name_prefix(agent) for agent in agents}
        by_name[each] = str(each) if others or prefix == _NO_SIDE else prefix
    return by_name if len({*by_name.values()}) > 1 else {each: str(each) for each in members}


def _grouped(names: list[Any], rule: Any) -> dict[str, tuple[Any, ...]]:
    if isinstance(rule, Mapping) or callable(rule):
        with suppress(VecEnvValueError):
            return group_agents(names, rule)
    raise VecEnvValueError(
        f"Expected sides to put each of {names} on one side, got {brief(rule)}. Pass a dict from "
        "each side's name to its members, a dict from each member to its side, or a function."
    )


def side_numbers(sides: Mapping[Any, str]) -> NDArray[np.intp]:
    """For each key of what `side_of_each` gave, the number of its side."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(sides.values()))}
    return np.array([numbers[name] for name in sides.values()], np.intp)


def outcomes(returns: NDArray[np.float64], sides: NDArray[np.intp]) -> NDArray[np.int8]:
    """For each game and team: 1 if its side alone had the highest total, 0 if tied, else -1.

    Args:
        returns: Games x teams. In a turn-based game each player is a team.
        sides: The number of each team's side, for all games or for each. They have no gaps.
    """
    games, count = len(returns), int(sides.max()) + 1
    if count == 1:  # with nobody to beat, every game is a draw
        return np.zeros(returns.shape, np.int8)
    cells = np.arange(games)[:, None] * count + sides
    totals = np.bincount(cells.ravel(), returns.ravel(), games * count).reshape(games, count)
    highest = totals == totals.max(axis=1, keepdims=True)
    by_side = np.where(highest, highest.sum(axis=1, keepdims=True) == 1, -1).astype(np.int8)
    return by_side.take(cells)
