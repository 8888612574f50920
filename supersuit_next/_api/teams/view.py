"""One team as an ordinary vector env, with policies playing the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._api.policy import Policy, PolicyRunner
from supersuit_next._api.selection import by_team
from supersuit_next._api.vector_env import MultiAgentVecEnv, Seed, StepResult
from supersuit_next._data.layout import copies_to_reset
from supersuit_next._engine import phases
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.engine import Engine
from supersuit_next._engine.phases import Phase
from supersuit_next._util.arguments import choose
from supersuit_next._util.errors import VecEnvStateError
from supersuit_next._util.options import ResetOptions


@dataclass
class Control:
    """Shared by the views of the same copies, to tell which has seen their latest results."""

    holder: object = None  # that view's token, if any view has


class TeamView(MultiAgentVecEnv):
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
        opponents: Mapping[str, Policy],
        deterministic: bool,
    ) -> None:
        names = [each.name for each in _engine.layout.teams]
        self.team: str = choose("the team", team, names)
        super().__init__(_engine, names.index(team))
        self._control, self._token = _control, object()
        self._deterministic = choose("deterministic", deterministic, (True, False))
        self._others = {name: index for index, name in enumerate(names) if name != team}
        self._opponents: dict[int, Opponent] = {}
        policies = by_team("opponents", opponents, list(self._others))
        for name, policy in zip(self._others, policies, strict=True):
            self.set_opponent(name, policy)

    def set_opponent(self, team: str, policy: Policy, *, deterministic: bool | None = None) -> None:
        """Have `policy` play `team` from the next step on, even in the middle of games.

        A recurrent model starts with an empty memory.

        Args:
            team: Any team but the viewed one.
            policy: A function from a batch of observations to a batch of actions, or an SB3 model.
            deterministic: Whether a model takes its likeliest action. None is as in `view`.
        """
        index = self._others[choose("the opponent's team", team, list(self._others))]
        deterministic = self._deterministic if deterministic is None else deterministic
        self._opponents[index] = Opponent(self._engine, index, policy, deterministic)

    def step_async(self, actions: Any) -> None:
        """Call each opponent once and start a step. If one fails, no copy steps."""
        self._require_control("step", phases.STEP_ASYNC)
        self._play(actions, None, None)

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        self._require_control("collect a step", phases.STEP_WAIT)
        return self._own(self._engine.receive_all())[:]

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, team={self.team!r})"

    def _reset(self, seed: Seed, options: ResetOptions, mask: NDArray[np.bool_] | None) -> Batch:
        masks = None if mask is None or mask.all() else self._with_opponents(mask)
        batches = self._engine.reset(seed, options, masks)
        if self._control.holder is not self._token:  # the opponents have missed some steps
            for opponent in self._opponents.values():
                opponent.forget(range(self.num_copies))
            self._control.holder = self._token
        return self._own(batches)

    def _send(self, actions: Any, rows: NDArray[np.intp], copies: list[int]) -> None:
        self._require_control("send actions", phases.SEND)
        self._engine.require_idle("send actions", copies)
        if copies:  # a policy need not cope with an empty batch
            self._play(actions, rows, copies)

    def _receive(self, num_copies: int | None) -> tuple[list[int], Batch]:
        self._require_control("receive", phases.RECV)
        copies, batches = self._engine.receive(num_copies)
        return copies, self._own(batches)

    def _require_control(self, doing: str, allowed: Sequence[Phase]) -> None:
        self._engine.require(doing, allowed)
        if self._control.holder is not self._token:
            raise VecEnvStateError(
                f"Cannot {doing}, because the copies were last stepped or reset through the teams "
                f"env or another view, so the view of team {self.team!r} has missed their "
                "observations. Call its reset()."
            )

    def _play(self, actions: Any, rows: NDArray[np.intp] | None, copies: list[int] | None) -> None:
        """Add the opponents' actions, and start a step of these copies, or of all in lockstep."""
        playing = range(self.num_copies) if copies is None else copies
        moves = {index: opponent.propose(playing) for index, opponent in self._opponents.items()}
        teams = range(len(moves) + 1)
        all_actions = [moves[team].actions if team in moves else actions for team in teams]
        all_rows: list[Any] = [moves[team].rows if team in moves else rows for team in teams]
        self._engine.send(all_actions, None if rows is None else all_rows, copies)
        for index, move in moves.items():
            self._opponents[index].played(move)

    def _own(self, batches: list[Batch]) -> Batch:
        """This team's part of a result, once the opponents know which games are new."""
        for opponent in self._opponents.values():
            opponent.forget(self._engine.batcher.began)
        return batches[self._team]

    def _with_opponents(self, mask: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """Every team's reset mask: an opponent is selected where a live row of this team is."""
        self._engine.require("reset only some copies", phases.RESET_SOME)
        live, teams = self._engine.buffers.teams[self._team].in_game, self._engine.layout.teams
        selected = np.zeros(self.num_copies, np.bool_)
        selected[copies_to_reset([mask & live], [live], self.num_copies)] = True
        masks = [selected.repeat(len(team.agents)) for team in teams]
        masks[self._team] = mask
        return masks


class Move(NamedTuple):
    """What an opponent would do in some copies, and what it would remember afterwards."""

    actions: Any
    rows: NDArray[np.intp]
    live: NDArray[np.bool_]
    memory: Any


class Opponent:
    """Asks a policy for one team's actions. It remembers a move only once that has been played."""

    def __init__(self, engine: Engine, index: int, policy: Policy, deterministic: bool) -> None:
        self._team = team = engine.layout.teams[index]
        self._buffers = engine.buffers.teams[index]
        self._action_masks = partial(engine.action_masks, index)
        self._name = f"the opponent of team {team.name!r}"
        num_rows = len(self._buffers.in_game)
        self._runner = PolicyRunner(policy, num_rows, deterministic=deterministic, name=self._name)
        self._known = np.zeros(num_rows, np.bool_)  # the policy has seen this agent in this game

    def propose(self, copies: Sequence[int]) -> Move:
        """Call the policy once, on its own copy of what the team's rows hold now."""
        rows = self._team.row_numbers(copies)
        observations = self._team.observation.batch([a[rows] for a in self._buffers.observations])
        live = self._buffers.in_game[rows]
        before, action_masks = self._runner.memory, partial(self._action_masks, copies)
        try:
            actions = self._runner(observations, live & ~self._known[rows], action_masks, rows)
            return Move(actions, rows, live, self._runner.memory)
        except Exception as error:
            error.add_note(f"This came from {self._name}. No copy was stepped.")
            raise
        finally:
            self._runner.memory = before

    def played(self, move: Move) -> None:
        """Record that the copies have taken this move."""
        self._known[move.rows] = move.live
        self._runner.memory = move.memory

    def forget(self, copies: Sequence[int]) -> None:
        """Have the policy take the next observations of these copies as its agents' first."""
        if copies:
            self._known[self._team.row_numbers(copies)] = False
