"""One team as an ordinary vector env, with policies playing the others."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.layout import copies_to_reset
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Move, Policy, by_side
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.vector_env import Seed, StepResult
from supersuit_next._vector.view import Control, View


class TeamView(View):
    """The rows of one team, in games whose other teams are played by policies.

    Make one with `TeamsVecEnv.view`. It shares the copies, so closing it closes them, and once
    anything else has stepped or reset them, it refuses to step until it has been reset.

    If the team dies out first, its rows are padding while the game plays on to its end. So a
    `reset_mask` leaves such a game alone, unless it selects every row, which resets every copy.

    Attributes:
        team: The name of the team whose rows these are.
    """

    def __init__(
        self,
        _engine: Engine,
        _control: Control,
        team: str,
        opponents: Policy | Mapping[str, Policy] | None,
        deterministic: bool,
    ) -> None:
        names = [each.name for each in _engine.layout.teams]
        self.team: str = choose("the team", team, names)
        super().__init__(_engine, _control, names.index(team), len(names), deterministic)
        self._missed = (
            "the copies were last stepped or reset through the teams env or another view, so the "
            f"view of team {team!r} has missed their observations"
        )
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
        name = f"the opponent of team {team!r}"
        self._opponents[index] = self._runner(policy, index, deterministic, name)

    def step_async(self, actions: Any) -> None:
        """Call each opponent once and start a step. If one fails, no copy steps."""
        self._require_control("step", phases.STEP_ASYNC)
        self._play(actions, None, None)

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        self._require_control("collect a step", phases.STEP_WAIT)
        return self._after_step(self._engine.receive_all(), slice(None))[:]

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, team={self.team!r})"

    def _reset(self, seed: Seed, options: ResetOptions, mask: NDArray[np.bool_] | None) -> Batch:
        masks = None if mask is None or mask.all() else self._with_opponents(mask)
        batches = self._engine.reset(seed, options, masks)
        self._take_control()
        self._begin_games()
        return batches[self._team]

    def _send(self, actions: Any, rows: NDArray[np.intp], copies: list[int]) -> None:
        self._require_control("send actions", phases.SEND)
        self._engine.require_idle("send actions", copies)
        if copies:  # a policy need not cope with an empty batch
            self._play(actions, rows, copies)

    def _receive(self, num_copies: int | None) -> tuple[list[int], Batch]:
        self._require_control("receive", phases.RECV)
        copies, batches = self._engine.receive(num_copies)
        return copies, self._after_step(batches, copies)

    def _play(self, actions: Any, rows: NDArray[np.intp] | None, copies: list[int] | None) -> None:
        """Add the opponents' actions, and start a step of these copies, or of all in lockstep."""
        playing = range(self.num_copies) if copies is None else copies
        teams = self._engine.layout.teams
        all_actions = [actions] * len(teams)
        all_rows = [team.row_numbers(playing) for team in teams]
        moves = {index: self._ask(index, playing, all_rows[index]) for index in self._opponents}
        for index, move in moves.items():
            all_actions[index] = move.actions
        if rows is not None:
            all_rows[self._team] = rows
        self._engine.send(all_actions, None if rows is None else all_rows, copies)
        for move in moves.values():
            move.played()

    def _ask(self, index: int, copies: Sequence[int], rows: NDArray[np.intp]) -> Move:
        """Call a team's policy, on its own copy of what these rows hold now."""
        team, arrays = self._engine.layout.teams[index], self._engine.buffers.teams[index]
        observations = team.observation.batch([array[rows] for array in arrays.observations])
        masks = partial(self._engine.action_masks, index, copies)
        return self._opponents[index].propose(observations, masks, rows, arrays.acts_next[rows])

    def _after_step(self, batches: list[Batch], copies: slice | list[int]) -> Batch:
        """This team's part of a result, once the opponents know which games ended and began."""
        scored = any(each.keeps_score for each in self._runners())
        if scored or self.autoreset_mode is AutoresetMode.DISABLED:
            for index, team in enumerate(self._engine.layout.teams):
                rewards = batches[index].rewards.reshape(-1, len(team.agents))
                self._returns[copies, index] += rewards.sum(axis=1, dtype=np.float64)
            self._score(np.full(self.num_copies, self._team))
        self._begin_games()
        return batches[self._team]

    def _opponent_returns(self) -> dict[str, NDArray[np.float64]]:
        return {name: self._returns[:, index] for name, index in self._others.items()}

    def _side_name(self, side: int) -> str:
        return self._engine.layout.teams[side].name

    def _identity(self) -> State:
        return {**super()._identity(), "a view of the team": self.team}

    def _with_opponents(self, mask: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """Every team's reset mask: an opponent is selected where a live row of this team is."""
        self._engine.require("reset only some copies", phases.RESET_SOME)
        live, teams = self._engine.buffers.teams[self._team].in_game, self._engine.layout.teams
        selected = np.zeros(self.num_copies, np.bool_)
        selected[copies_to_reset([mask & live], [live], self.num_copies)] = True
        masks = [selected.repeat(len(team.agents)) for team in teams]
        masks[self._team] = mask
        return masks
