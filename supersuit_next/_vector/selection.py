"""Reading the caller's choice of copies and teams: indices, rows, reset masks and names."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Team, TeamRule, group_agents, name_prefix


def chosen_copies(copies: Any, num_copies: int) -> list[int]:
    """Read a `copies=` argument: None for all, an index, or several."""
    if copies is None:
        return list(range(num_copies))
    return _indices("copies", copies, num_copies).tolist()  # type: ignore[no-any-return]


def copies_of_rows(rows: Any, team: Team, num_copies: int) -> tuple[NDArray[np.intp], list[int]]:
    """Read row numbers that make up whole copies. Return them, and the copies."""
    width = len(team.agents)
    numbers = _indices("rows", rows, num_copies * width)
    copies = list(dict.fromkeys((numbers // width).tolist()))
    if len(numbers) != len(copies) * width or len(set(numbers.tolist())) != len(numbers):
        raise VecEnvValueError(
            f"Expected rows to name each of a copy's {width} rows once, or none of them, got "
            f"{brief(numbers)}. Pass the rows that recv returned."
        )
    return numbers, copies


def read_mask(mask: Any, num_rows: int) -> NDArray[np.bool_]:
    """Read a `reset_mask`."""
    array = as_numbers(mask)
    if array is None or array.dtype != np.bool_ or array.shape not in ((num_rows,), (num_rows, 1)):
        raise VecEnvValueError(
            f"Expected reset_mask to be a bool array with one entry per row ({num_rows}), got "
            f"{brief(mask if array is None else array)}."
        )
    return array.reshape(num_rows)


def _indices(name: str, value: Any, count: int) -> NDArray[np.intp]:
    array = as_numbers(list(value) if isinstance(value, Iterator | Set | Mapping) else value)
    if (
        array is None
        or array.ndim > 1
        or (
            array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= count)
        )
    ):
        raise VecEnvValueError(
            f"Expected {name} to be ints from 0 to {count - 1}, got {brief(value)}."
        )
    return array.astype(np.intp).reshape(-1)


def team_rule(teams: TeamRule | None) -> TeamRule:
    """Read a `teams=` argument."""
    if not (teams is None or isinstance(teams, Mapping) or callable(teams)):
        raise VecEnvTypeError(
            "Expected teams to be a mapping or a function: a dict from agent to team, a dict from "
            f"team to its agents, or a function from agent to team, got {brief(teams)}."
        )
    return name_prefix if teams is None else teams


def team_columns(agents: Sequence[Any], rule: TeamRule | None) -> dict[str, list[int]]:
    """For each team of a `teams=` argument, the places of its agents in `agents`."""
    places = {agent: place for place, agent in enumerate(agents)}
    teams = group_agents(agents, team_rule(rule))
    return {team: [places[agent] for agent in members] for team, members in teams.items()}


def by_team(what: str, value: Any, names: Sequence[Any], kind: str = "teams") -> list[Any]:
    """The entries of a dict that must have one for each of `names`, in that order."""
    expected = f"Expected {what} to be a dict with an entry for each of the {kind} {list(names)}"
    if not isinstance(value, Mapping):
        raise VecEnvTypeError(f"{expected}, got {brief(value)}.")
    missing = [name for name in names if name not in value]
    if missing or len(value) != len(names):
        extra = [key for key in value if key not in names]
        cures = [f"{cure} {keys}" for cure, keys in (("add", missing), ("drop", extra)) if keys]
        raise VecEnvValueError(f"{expected}, got {list(value)}: {' and '.join(cures)}.")
    return [value[name] for name in names]
