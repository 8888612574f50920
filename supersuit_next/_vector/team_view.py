"""One team as an ordinary vector env, with policies playing the others."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.batch import WHOLE_STEP, Batch, Flags, Sides
from supersuit_next._core.layout import TeamRule, copies_to_reset
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Move, Policy, by_side
from supersuit_next._policies.sides import side_of_each
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import Rows, Seed
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next._vector.views import ViewStepper


class TeamView(MultiAgentVecEnv):
    """The rows of one team, in games whose other teams are played by policies.

    Make one with `TeamsVecEnv.view`. It shares the copies, so closing it closes them, and once
    anything else has stepped or reset them, it refuses to step until it has been reset.

    If the team dies out first, its rows are padding while the game plays on to its end. So a
    `reset_mask` leaves such a game alone, unless it selects every row, which resets every copy.

    Attributes:
        team: The name of the team whose rows these are.
        sides: The side of each team. Teams on one side win or lose together.
    """

    def __init__(
        self,
        _engine: Engine,
        team: str,
        opponents: Policy | Mapping[str, Policy] | None,
        deterministic: bool,
        sides: TeamRule | None = None,
    ) -> None:
        names = [each.name for each in _engine.layout.teams]
        self.team: str = choose("the team", team, names)
        index = names.index(team)
        members = {each.name: each.agents for each in _engine.layout.teams}
        self.sides: dict[str, str] = side_of_each(members, sides, _engine.settings)
        self._view = _TeamStepper(_engine, index, self.sides, deterministic)
        super().__init__(_engine, self._view, team_handle(_engine, index))
        self._others = {name: index for index, name in enumerate(names) if name != team}
        given = by_side("opponents", opponents, others := list(self._others))
        for name, policy in zip(others, by_team("opponents", given, others), strict=True):
            self.set_opponent(name, policy)

    def set_opponent(self, team: str, policy: Policy, *, deterministic: bool | None = None) -> None:
        """Have `policy` play `team` from the next step on, even in the middle of games.

        A recurrent model starts with an empty memory, and a pool draws for the games under way.

        Args:
            team: Any team but the viewed one.
            policy: Any `Policy`.
            deterministic: Whether a model takes its likeliest action. None is as in `view`.
        """
        index = self._others[choose("the opponent's team", team, list(self._others))]
        self._view.set_opponent(index, policy, deterministic)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, team={self.team!r})"


def team_handle(engine: Engine, index: int) -> EnvHandle:
    """The handle of a vector env that shows the rows of this team alone."""
    team = engine.layout.teams[index]
    return EnvHandle(engine, teams=[index], grouping=dict.fromkeys(team.agents, team.name))


class _TeamStepper(ViewStepper):
    """Adds the opponents' actions to each step, and keeps one team's batch of its result."""

    def __init__(
        self, engine: Engine, team: int, sides: Mapping[str, str], deterministic: bool
    ) -> None:
        names = list(sides)
        why_behind = (
            "the copies were last stepped or reset through the teams env or another view, so the "
            f"view of team {names[team]!r} has missed their observations"
        )
        super().__init__(engine, sides, deterministic, why_behind)
        self._team = team
        others = {name: index - team for index, name in enumerate(names) if index != team}
        self._scores = Sides(self._returns, np.full(engine.layout.num_copies, team), others)

    def set_opponent(self, team: int, policy: Policy, deterministic: bool | None) -> None:
        name = f"the opponent of team {self._names[team]!r}"
        self.opponents[team] = self._runner(policy, team, deterministic, name)

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        masks = None if masks is None or masks[0].all() else self._with_opponents(masks[0])
        was_up_to_date = self._is_up_to_date()
        batches = self._engine.reset(seed, options, masks)
        if not was_up_to_date:
            self._forget_games()
        return self._own_part(batches)

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        """Call each opponent once and start a step. If one fails, no copy steps."""
        if copies is None:
            self._require_up_to_date("step", phases.STEP_ASYNC)
        else:
            self._require_up_to_date("send actions", phases.SEND)
            self._engine.require_idle("send actions", copies)
            if not copies:  # a policy need not cope with an empty batch
                return
        playing = range(len(self._returns)) if copies is None else copies
        all_rows = [team.row_numbers(playing) for team in self._engine.layout.teams]
        all_actions = [actions[0]] * len(all_rows)
        moves = {index: self._ask(index, playing, all_rows[index]) for index in self.opponents}
        for index, move in moves.items():
            all_actions[index] = move.actions
        if rows is not None:
            all_rows[self._team] = rows[0]
        self._engine.send(all_actions, None if rows is None else all_rows, copies)
        for move in moves.values():
            move.played()
        self._catch_up()

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        batches = self._receive(num_copies)
        # `evaluate` disables autoreset, and reads the returns too.
        is_scored = any(each.keeps_score for each in self._runners())
        if is_scored or self._engine.batcher.mode is AutoresetMode.DISABLED:
            for index, batch in enumerate(batches):
                rewards = batch.rewards.reshape(-1, batch.facts.width)
                self._returns[batch.facts.copies, index] += rewards.sum(axis=1, dtype=np.float64)
            self._score(self._scores.learner)
        return self._own_part(batches)

    def action_masks(self, team: int, copies: Sequence[int], final: bool = False) -> Flags:
        return self._engine.action_masks(self._team, copies, final)

    def identity(self) -> State:
        return {**self._engine.identity(), "a view of the team": self._names[self._team]}

    def _save_games(self) -> State:
        return self._engine.save()

    def _load_games(self, state: State, truncate: bool) -> Batch:
        return self._engine.load(state, truncate=truncate)[self._team]

    def _own_part(self, batches: list[Batch]) -> list[Batch]:
        """End a call: tell the opponents which games began, and keep this team's batch."""
        self._begin_games()
        batches[self._team].facts.sides = self._scores
        self._catch_up()
        return [batches[self._team]]

    def _ask(self, index: int, copies: Sequence[int], rows: NDArray[np.intp]) -> Move:
        """Call a team's policy, on its own copy of what these rows hold now."""
        team, arrays = self._engine.layout.teams[index], self._engine.buffers.teams[index]
        observations = team.observation.batch([array[rows] for array in arrays.observations])
        masks = partial(self._engine.action_masks, index, copies)
        live, in_game = arrays.acts_next[rows], arrays.in_game[rows]
        return self.opponents[index].propose(observations, masks, rows, live, in_game)

    def _with_opponents(self, mask: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """Every team's reset mask: an opponent is selected where a live row of this team is."""
        self._engine.require("reset only some copies", phases.RESET_SOME)
        live, teams = self._engine.buffers.teams[self._team].in_game, self._engine.layout.teams
        selected = np.zeros(len(self._returns), np.bool_)
        selected[copies_to_reset([mask & live], [live], len(selected))] = True
        masks = [selected.repeat(len(team.agents)) for team in teams]
        masks[self._team] = mask
        return masks
