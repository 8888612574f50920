"""What `evaluate` returns: every game's returns, and their means with confidence intervals."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.errors import VecEnvAttributeError
from supersuit_next._policies.runner import outcomes

_MOST_LINES = 12  # a table leaves out the agents, or the teams, if there are more than this


class Estimate(NamedTuple):
    """A mean over games, with its confidence interval.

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

    Copy `c` played games `c`, `c + num_copies` and so on, in that order. Intervals are over games,
    because the agents of one game are not independent. Those of returns and lengths are Student's
    t, and are infinite if there is one game.

    Attributes:
        agents: The agent of each column of `returns`.
        returns: Games x agents: the reward that each agent got while it was in the game, or 0 if it
            never joined.
        team_returns: For each team, the sum of its agents' returns in each game.
        lengths: The steps of each game. A step of a turn-based env is one move.
        copies: The copy that played each game.
        seeds: The seed that replays each game. They are int64, or uint64 or Python ints if they
            need it. It is None if some game had no seed of its own, as with
            `reseed_episodes=False`.
        restarted: For each game: whether it took the place of one that crashed, under
            `on_failure="restart"`. The crashed game is in none of the results.
        confidence: The level of the intervals.
        opponent_returns: On a view, the return of each other side in each game. Otherwise None.
            If the learner changes seats, `"opponent_1"` is the player after it, and so on.
        final_infos: For each game, a dict from agent to the info with which it finished. It is
            None in a result that an earlier release saved.
    """

    agents: list[Any]
    returns: NDArray[np.float64]
    team_returns: dict[str, NDArray[np.float64]]
    lengths: NDArray[np.int64]
    copies: NDArray[np.int64]
    seeds: NDArray[Any] | None
    restarted: NDArray[np.bool_]
    confidence: float
    opponent_returns: dict[str, NDArray[np.float64]] | None = None
    final_infos: list[dict[Any, dict[str, Any]]] | None = None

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

    @property
    def outcomes(self) -> dict[str, NDArray[np.int8]]:
        """For each side and game: 1 if its return was the sole highest, 0 if tied for it, else -1.

        The sides are the teams, and on a view its opponents too. There must be two or more.
        """
        sides = self._sides
        if len(sides) < 2:
            raise VecEnvAttributeError(
                f"Wins need two sides, but all agents are in team {sides[0][0]!r}. Pass teams= to "
                "evaluate, such as teams=str for a side per agent."
            )
        names, returns = zip(*sides, strict=True)
        return dict(zip(names, outcomes(np.column_stack(returns)).T, strict=True))

    @property
    def wins(self) -> dict[str, Estimate]:
        """For each side, the share of the games that it won, with Wilson's interval."""
        return self._shares(1)

    @property
    def draws(self) -> dict[str, Estimate]:
        """For each side, the share of the games that it drew, with Wilson's interval."""
        return self._shares(0)

    @property
    def losses(self) -> dict[str, Estimate]:
        """For each side, the share of the games that it lost, with Wilson's interval."""
        return self._shares(-1)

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
        if 1 < len(self._sides) <= _MOST_LINES:
            wins, draws, losses = self.wins, self.draws, self.losses
            for team in self.team_returns:
                lines += [(f"{team} wins", wins[team]), (f"{team} draws", draws[team])]
                lines += [(f"{team} losses", losses[team])]
        if self.restarted.any():
            notes.append(f"{self.restarted.sum()} of the games took the place of one that crashed.")

        games = len(self.lengths)
        cells = [
            (f"{games} game{'s' * (games > 1)}", "mean", f"{self.confidence * 100:g}% interval")
        ]
        cells += [(name, f"{e.mean:.5g}", f"{e.low:.5g} to {e.high:.5g}") for name, e in lines]
        left, middle, right = (max(map(len, column)) for column in zip(*cells, strict=True))
        table = [f"{name:<{left}}  {mean:>{middle}}  {ends:>{right}}" for name, mean, ends in cells]
        return "\n".join(table + notes)

    @property
    def _sides(self) -> list[tuple[str, NDArray[np.float64]]]:
        return [*(self.opponent_returns or {}).items(), *self.team_returns.items()]

    def _shares(self, outcome: int) -> dict[str, Estimate]:
        games, z = len(self.lengths), -NormalDist().inv_cdf((1 - self.confidence) / 2)
        shares = {}
        for side, each in self.outcomes.items():
            share = int(np.count_nonzero(each == outcome)) / games
            middle = (games * share + z**2 / 2) / (games + z**2)
            margin = z * math.sqrt(games * share * (1 - share) + z**2 / 4) / (games + z**2)
            low, high = middle - margin if share else 0.0, middle + margin if share < 1 else 1.0
            shares[side] = Estimate(share, low, high)
        return shares

    def _estimate(self, values: NDArray[Any]) -> Estimate:
        mean, games = float(values.mean()), len(values)
        if games == 1:
            return Estimate(mean, -math.inf, math.inf)
        margin = t_quantile(self.confidence, games - 1) * float(values.std(ddof=1)) / games**0.5
        return Estimate(mean, mean - margin, mean + margin)


@lru_cache(maxsize=16)
def t_quantile(confidence: float, degrees: int) -> float:
    """The t for which Student's distribution has `confidence` of its mass between -t and t.

    For whole degrees of freedom that mass is a finite series in the angle atan(t / sqrt(degrees)),
    so bisecting the angle is exact, and avoids a dependency on SciPy.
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
