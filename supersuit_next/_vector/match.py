"""Turn-based games with a policy in every seat."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from supersuit_next._policies.players import Policy, by_side
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.turn_based import TurnBasedVecEnv
from supersuit_next._vector.vector_env import StepResult


class Match:
    """Has the policies make the moves. One that plays several seats is called once for them all."""

    def __init__(
        self, games: TurnBasedVecEnv, policy: Policy | Mapping[Any, Policy], deterministic: bool
    ) -> None:
        self._games, self._engine, self._rows = games, games._engine, games._rows
        players, (self._team,) = games.possible_agents, self._engine.layout.teams
        policies = by_team("policy", by_side("policy", policy, players), players, kind="players")
        self._seats: dict[PolicyRunner, list[int]] = {}
        for each in {id(each): each for each in policies}.values():
            places = [place for place, seated in enumerate(policies) if seated is each]
            name = f"the policy of {' and '.join(repr(players[place]) for place in places)}"
            runner = PolicyRunner(
                each, self._engine, self._team, deterministic=deterministic, name=name
            )
            self._seats[runner] = places

    def begin(self) -> None:
        """Tell the policies of the games that the last call began."""
        for runner in self._seats:
            runner.begin(self._rows.log.began)

    def move(self) -> StepResult:
        """Make a move in each copy that is in a game."""
        arrays, moves = self._engine.buffers.teams[0], []
        for runner, places in self._seats.items():
            if len(copies := np.flatnonzero(np.isin(self._rows.log.to_move, places))):
                moves.append(self._rows.ask(runner, copies))
        rows = self._rows.mover_rows(self._rows.everyone)
        result = self._games.step(self._team.action.batch([each[rows] for each in arrays.actions]))
        for move in moves:
            move.played()
        return result

    def exits(self) -> dict[tuple[int, int], dict[str, Any]]:
        """By copy and place: the last info of each player who left a game in the last move."""
        finished = np.flatnonzero(self._engine.buffers.teams[0].finished).tolist()
        left = (divmod(row, len(self._team.agents)) for row in finished)
        return {player: {} for player in left} | self._rows.exit_infos()
