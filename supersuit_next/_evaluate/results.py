"""What `evaluate` returns: every game's returns, and their means with confidence intervals."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, choose
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvValueError
from supersuit_next._policies.sides import outcomes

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
        opponent_returns: On a view, the return of each other team or seat in each game, or None.
            If the learner changes seats, `"opponent_1"` is the player after it, and so on.
        final_infos: For each game, a dict from agent to the info with which it finished.
        last_steps: Games x agents: the step of the game, from 1, on which the agent last finished.
            It is -1 if the agent never joined.
        teams: The agents of each team.
        sides: For each team, and each opponent of a view: the number of its side in each game.
            In a result that an earlier release saved, this, `teams`, `last_steps` and
            `final_infos` may be None.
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
    last_steps: NDArray[np.int64] | None = None
    teams: dict[str, list[Any]] | None = None
    sides: dict[str, NDArray[np.intp]] | None = None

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
        """For each team and game: 1 if it won, 0 if it drew, and -1 if it lost.

        A side wins if its total return is the sole highest, and draws if it shares the highest.
        Teams that are partners have their side's outcome. A view's opponents are included.
        """
        parties = self._parties
        if len(parties) < 2:
            raise VecEnvAttributeError(
                f"Wins need two sides, but all agents are in team {parties[0][0]!r}. Pass teams= "
                "to evaluate, such as teams=str for a side per agent."
            )
        names, returns = zip(*parties, strict=True)
        sides = np.arange(len(names))
        if self.sides and len(self.sides) == len(names):
            sides = np.column_stack([self.sides[name] for name in names])
        return dict(zip(names, outcomes(np.column_stack(returns), sides).T, strict=True))

    @property
    def wins(self) -> dict[str, Estimate]:
        """For each team, the share of the games that it won, with Wilson's interval."""
        return self._shares(1)

    @property
    def draws(self) -> dict[str, Estimate]:
        """For each team, the share of the games that it drew, with Wilson's interval."""
        return self._shares(0)

    @property
    def losses(self) -> dict[str, Estimate]:
        """For each team, the share of the games that it lost, with Wilson's interval."""
        return self._shares(-1)

    def mean_info(
        self, key: str, *, team: str | None = None, default: float | None = None
    ) -> Estimate:
        """The mean of an info with which games end, such as SMAC's `"battle_won"`.

        A game's value is the mean over the agents that finished last, since one that fell earlier
        could not know the result. The interval is Wilson's if every value is 0 or 1.

        Args:
            key: The info, which must be a number or a bool.
            team: Whose agents to read. By default all.
            default: The value of a game that ends without the info. By default that is an error.
        """
        if self.final_infos is None or self.last_steps is None or self.teams is None:
            raise VecEnvAttributeError("An earlier release saved this result. Evaluate again.")
        agents = self.agents if team is None else self.teams[choose("team", team, [*self.teams])]
        steps = self.last_steps[:, [*map(self.agents.index, agents)]]
        values = np.empty(len(steps))
        for game, infos in enumerate(self.final_infos):
            places = np.flatnonzero(steps[game] == steps[game].max())
            last = [infos.get(agents[place], {}) for place in places]
            found = [info[key] for info in last if key in info]
            if not found and default is None:
                raise VecEnvValueError(
                    f"Game {game} ended without the info {key!r}, and with "
                    f"{brief([*{name: None for info in last for name in info}])}. If the env "
                    "leaves it out of some games, pass default= with the value for those."
                )
            values[game] = np.mean([_number(key, each) for each in found or [default]])
        return self._share(values == 1) if np.isin(values, (0, 1)).all() else self._estimate(values)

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
        if 1 < len(self._parties) <= _MOST_LINES:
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
    def _parties(self) -> list[tuple[str, NDArray[np.float64]]]:
        """The name and the returns of each opponent of a view, and of each team."""
        return [*(self.opponent_returns or {}).items(), *self.team_returns.items()]

    def _shares(self, outcome: int) -> dict[str, Estimate]:
        return {team: self._share(each == outcome) for team, each in self.outcomes.items()}

    def _share(self, flags: NDArray[np.bool_]) -> Estimate:
        games, z = len(flags), -NormalDist().inv_cdf((1 - self.confidence) / 2)
        share = int(np.count_nonzero(flags)) / games
        middle = (games * share + z**2 / 2) / (games + z**2)
        margin = z * math.sqrt(games * share * (1 - share) + z**2 / 4) / (games + z**2)
        low, high = middle - margin if share else 0.0, middle + margin if share < 1 else 1.0
        return Estimate(share, low, high)

    def _estimate(self, values: NDArray[Any]) -> Estimate:
        mean, games = float(values.mean()), len(values)
        if games == 1:
            return Estimate(mean, -math.inf, math.inf)
        margin = t_quantile(self.confidence, games - 1) * float(values.std(ddof=1)) / games**0.5
        return Estimate(mean, mean - margin, mean + margin)


def _number(key: str, value: Any) -> float:
    array = as_numbers(value)
    if array is None or array.size != 1:
        raise VecEnvValueError(
            f"Expected the info {key!r} to be a number or a bool, got {brief(value)}. Read it from "
            "final_infos."
        )
    return float(array.item())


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
