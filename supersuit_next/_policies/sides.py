"""Who are partners, and which side won."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.layout import Agent, TeamRule, group_agents, name_prefix
from supersuit_next._core.options import Settings

_NO_SIDE = "player"  # the usual name for everyone at a table, whoever their partners are


def side_of_each(
    members: Mapping[Any, Sequence[Agent]], rule: TeamRule | None, settings: Settings
) -> dict[Any, str]:
    """The name of the side of each team or player.

    Args:
        members: The agents of each. A player's are itself alone.
        rule: A `sides=` argument, over the keys of `members`. With None, those that a rule in
            `team_reward` puts together are partners. Failing that, `red_0` and `red_1` are. Nobody
            has partners if that would leave only one side.
    """
    if rule is not None:
        if not (isinstance(rule, Mapping) or callable(rule)):
            raise VecEnvTypeError(
                "Expected sides to be a dict from each side's name to its members, a dict from "
                f"each member to its side, or a function, got {brief(rule)}."
            )
        found = _by_member(list(members), rule, "sides")
        return {each: found[each] for each in members}
    sides, sharing = {}, sharing_rule(settings)
    everyone = [agent for agents in members.values() for agent in agents]
    labels = _by_member(everyone, sharing or name_prefix, "team_reward")
    for each, agents in members.items():
        side, *others = {labels[agent] for agent in agents}
        sides[each] = str(each) if others or (side == _NO_SIDE and sharing is None) else side
    return sides if len({*sides.values()}) > 1 else {each: str(each) for each in members}


def sharing_rule(settings: Settings) -> TeamRule | None:
    """The rule that `team_reward` was given, if it was given one."""
    return None if isinstance(settings.team_reward, bool) else settings.team_reward


def _by_member(names: list[Any], rule: TeamRule, option: str) -> dict[Any, str]:
    groups = group_agents(names, rule, option)
    return {name: side for side, members in groups.items() for name in members}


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
