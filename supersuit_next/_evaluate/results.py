"""What `evaluate` returns: every game's returns, and their means with confidence intervals."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_LINES = 12  # a table leaves out the agents, or the teams, if there are more than this


class Estimate(NamedTuple):
    """A mean over games, with its confidence interval, which is infinite if there is one game.

    Attributes:
        mean: The mean.
        low: The interval's lower end.
        high: Its upper end.
    """

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The games that `evaluate` played. It prints as a table.

    Game `g` is number `g // num_copies` of those that copy `g % num_copies` played. Intervals are
    Student's t over games, because the agents of one game are not independent.

    Attributes:
        agents: The agent of each column of `returns`.
        returns: Games x agents: the reward that each agent got while it was in the game.
        team_returns: For each team, the sum of its agents' returns in each game.
        lengths: The steps of each game.
        copies: The copy that played each game.
        seeds: With `reseed_episodes=True`, the seed that replays each game. Otherwise None.
        restarted: For each game: whether its copy failed, so `on_failure="restart"` cut it short.
        confidence: The level of the intervals.
    """

    agents: list[Any]
    returns: NDArray[np.float64]
    team_returns: dict[str, NDArray[np.float64]]
    lengths: NDArray[np.int64]
    copies: NDArray[np.int64]
    seeds: NDArray[Any] | None
    restarted: NDArray[np.bool_]
    confidence: float

    @property
    def mean_return(self) -> Estimate:
        """The return of the average agent."""
        return self._estimate(self.returns.mean(axis=1))

    @property
    def mean_length(self) -> Estimate:
        """The length of a game."""
        return self._estimate(self.lengths)

    @property
    def by_agent(self) -> dict[Any, Estimate]:
        """Each agent's return."""
        return dict(zip(self.agents, map(self._estimate, self.returns.T), strict=True))

    @property
    def by_team(self) -> dict[str, Estimate]:
        """Each team's total return."""
        return {team: self._estimate(totals) for team, totals in self.team_returns.items()}

    def __repr__(self) -> str:
        lines: list[tuple[str, Estimate]] = []
        notes = []
        if len(self.agents) <= _MOST_LINES:
            lines += [(str(agent), estimate) for agent, estimate in self.by_agent.items()]
        else:
            notes.append(f"by_agent has each of the {len(self.agents)} agents.")
        if len(self.team_returns) <= _MOST_LINES:
            lines += [(f"team {team} (sum)", each) for team, each in self.by_team.items()]
        else:
            notes.append(f"by_team has each of the {len(self.team_returns)} teams.")
        lines += [("mean of agents", self.mean_return), ("game length", self.mean_length)]
        if self.restarted.any():
            notes.append(f"Restarts cut {self.restarted.sum()} of the games short.")

        games = len(self.lengths)
        cells = [
            (f"{games} game{'s' * (games > 1)}", "mean", f"{self.confidence * 100:g}% interval")
        ]
        cells += [(name, f"{e.mean:.5g}", f"{e.low:.5g} to {e.high:.5g}") for name, e in lines]
        left, middle, right = (max(map(len, column)) for column in zip(*cells, strict=True))
        table = [f"{name:<{left}}  {mean:>{middle}}  {ends:>{right}}" for name, mean, ends in cells]
        return "\n".join(table + notes)

    def _estimate(self, values: NDArray[Any]) -> Estimate:
        mean, games = float(values.mean()), len(values)
        if games == 1:
            return Estimate(mean, -math.inf, math.inf)
        reach = t_quantile(self.confidence, games - 1) * float(values.std(ddof=1)) / games**0.5
        return Estimate(mean, mean - reach, mean + reach)


@lru_cache(maxsize=16)
def t_quantile(confidence: float, degrees: int) -> float:
    """The t for which Student's distribution has `confidence` of its mass between -t and t.

    For whole degrees of freedom that mass is a finite series in the angle atan(t / sqrt(degrees)),
    so bisecting the angle is exact, and spares a dependency on SciPy.
    """
    odd = degrees % 2
    powers = np.arange(odd, degrees - 1, 2)
    weights = np.cumprod(np.where(powers > 1, 1 - 1 / np.maximum(powers, 1), 1))
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        series = math.sin(angle) * float(weights @ math.cos(angle) ** powers)
        mass = (angle + series) * 2 / math.pi if odd else series
        low, high = (angle, high) if mass < confidence else (low, angle)
    return math.sqrt(degrees) * math.tan(low)
