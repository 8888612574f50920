"""How each kind of vector env is reset and stepped in an evaluation."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.layout import TeamRule
from supersuit_next._evaluate.ledger import EpisodeRecorder, Ledger, ResettingRecorder
from supersuit_next._evaluate.stack import WrapperStack, rebuilt, spared
from supersuit_next._policies.players import by_side, is_by_side
from supersuit_next._vector import interface
from supersuit_next._vector.match import Match
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.teams import TeamsVecEnv
from supersuit_next._vector.turn_based import TurnBasedVecEnv
from supersuit_next._vector.vector_env import Seed
from supersuit_next.wrappers import TeamsWrapper
from supersuit_next.wrappers._base import nearest


class Rollout(Protocol):
    """A vector env with the policies that play it. Making one checks them, and disturbs no game.

    Attributes:
        base: The vector env under any wrappers.
        teams: How its agents are grouped, unless the caller says otherwise.
        ledgers: Between them they have every agent, and all have the same games.
        in_rounds: Whether all copies must begin their games together.
    """

    base: Any
    teams: TeamRule | None
    ledgers: list[Ledger]
    in_rounds: bool

    def opened(self) -> AbstractContextManager[object]:
        """The block in which games are played and recorded."""

    def reset(self, seed: Seed, options: dict[str, Any]) -> None:
        """Begin the games that are due."""

    def step(self) -> None:
        """Ask the policies, and step every copy."""


def make_rollout(envs: Any, policy: Any, games: int, *, deterministic: bool) -> Rollout:
    """The rollout for this kind of vector env."""
    if isinstance(envs, TeamsVecEnv | TeamsWrapper):
        return _TeamsRollout(envs, policy, games, deterministic)
    if isinstance(envs, TurnBasedVecEnv):
        return _GamesRollout(envs, policy, games, deterministic)
    return _RowsRollout(envs, policy, games, deterministic)


class _RowsRollout:
    """One batch and one policy, through any wrappers."""

    def __init__(self, envs: Any, policy: Any, games: int, deterministic: bool) -> None:
        self._stack = stack = WrapperStack(envs)
        self.base, self.in_rounds = stack.base, stack.in_rounds
        self.teams = interface.default_teams(stack.base)
        self._recorder = ResettingRecorder(stack.base, games)
        self.ledgers = [self._recorder.ledger]
        self._top = stack.wrappers[0] if stack.wrappers else self._recorder
        if is_by_side(policy):
            raise VecEnvTypeError(
                f"Expected one policy for all the rows, got {brief(policy)}. For one per side, "
                "evaluate what make_teams or make_turn_based gives."
            )
        self._runner = interface.policy_runner(stack.base, policy, self._top, deterministic, envs)

    def opened(self) -> AbstractContextManager[object]:
        return rebuilt(self._stack.wrappers, self._recorder)

    def reset(self, seed: Seed, options: dict[str, Any]) -> None:
        self._observations, _ = self._top.reset(seed=seed, options=options or None)
        self._runner.begin(np.flatnonzero(self.base.game_began))

    def step(self) -> None:
        shown = self._stack.for_policy(self._observations)
        masks = nearest(self._top, "action_masks")
        move = self._runner.propose(
            shown, masks, interface.policy_rows(self.base), self._recorder.live
        )
        self._observations, *_ = self._top.step(move.actions)
        move.played()


class _TeamsRollout:
    """A batch and a policy for each team."""

    in_rounds = False

    def __init__(self, envs: Any, policy: Any, games: int, deterministic: bool) -> None:
        self._wrappers = []
        tops = envs.by_team if isinstance(envs, TeamsWrapper) else {}
        while isinstance(envs, TeamsWrapper):
            if not all(map(spared, envs.by_team.values())):
                self._wrappers.append(envs)
            envs = envs.env
        self.base, self.teams = envs, envs.teams
        self._bottom = TeamsWrapper(envs, EpisodeRecorder, games)
        self._recorders: dict[str, Any] = self._bottom.by_team
        self.ledgers = [recorder.ledger for recorder in self._recorders.values()]
        self._top = self._wrappers[0] if self._wrappers else self._bottom
        names = list(envs.teams)
        policies = by_team("policy", by_side("policy", policy, names), names)
        self._runners = {
            team: interface.policy_runner(
                shown.unwrapped, each, shown, deterministic, tops.get(team)
            )
            for (team, shown), each in zip(self._top.by_team.items(), policies, strict=True)
        }

    def opened(self) -> AbstractContextManager[object]:
        return rebuilt(self._wrappers, self._bottom)

    def reset(self, seed: Seed, options: dict[str, Any]) -> None:
        due = self.ledgers[0].due
        options["reset_mask"] = {team: due[rows] for team, rows in self.base.row_copies.items()}
        self._observations, _ = self._top.reset(seed=seed, options=options)
        for runner in self._runners.values():
            runner.begin(np.flatnonzero(self.base.game_began))

    def step(self) -> None:
        moves = {}
        for team, runner in self._runners.items():
            masks = nearest(self._top.by_team[team], "action_masks")
            live = self._recorders[team].live
            moves[team] = runner.propose(self._observations[team], masks, live=live)
        self._observations, *_ = self._top.step({t: move.actions for t, move in moves.items()})
        for move in moves.values():
            move.played()


class _GamesRollout:
    """Turn-based games, with a policy for each player."""

    in_rounds = False

    def __init__(self, envs: TurnBasedVecEnv, policy: Any, games: int, deterministic: bool) -> None:
        self.base = envs
        self.teams: TeamRule | None = str
        self._match = Match(envs, policy, deterministic)
        self._ledger = Ledger(envs.possible_agents, envs.num_copies, games)
        self.ledgers = [self._ledger]

    def opened(self) -> AbstractContextManager[object]:
        return nullcontext()

    def reset(self, seed: Seed, options: dict[str, Any]) -> None:
        self.base.reset(seed=seed, options={**options, "reset_mask": self._ledger.due})
        self._ledger.begin(self.base.game_began, interface.game_seeds(self.base))
        self._match.begin()

    def step(self) -> None:
        _, rewards, *_ = self._match.move()
        self._ledger.step(rewards)
        for (copy, place), info in self._match.exits().items():
            self._ledger.finish(copy, place, info)
        if (ended := self.base.game_ended).any():
            self._ledger.end(ended, interface.cut_short(self.base), {})
