"""What the views of teams and of turn-based games share: opponents, and copies that others use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.errors import VecEnvStateError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.states import State, capture, require_same, restore
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._engine.phases import Phase
from supersuit_next._policies.players import Policy
from supersuit_next._policies.runner import PolicyRunner, outcomes
from supersuit_next._vector.vector_env import MultiAgentVecEnv

_SAME_OPPONENTS = (
    "A state holds no policies, so first give this view those of the saved one, in the same order, "
    "with set_opponent or a pool's add"
)


@dataclass
class Control:
    """Shared by the views of the same copies, to tell which has seen their latest results."""

    holder: object = None  # that view's token, if any view has


class View(MultiAgentVecEnv):
    """The rows of one side, in games whose other sides are played by policies."""

    _SAVED: tuple[str, ...] = ("_returns",)

    _missed: str  # why it may have to be reset before it is stepped

    def __init__(
        self, engine: Engine, control: Control, team: int, sides: int, deterministic: bool
    ) -> None:
        super().__init__(engine, team)
        self._control, self._token = control, object()
        self._deterministic = choose("deterministic", deterministic, (True, False))
        self._opponents: dict[int, PolicyRunner] = {}  # by side
        self._returns = np.zeros((self.num_copies, sides))  # in the games under way

    def _opponent_returns(self) -> dict[str, NDArray[np.float64]]:
        """By name, what each other side has been paid in each copy's game."""
        raise NotImplementedError

    def _side_name(self, side: int) -> str:
        raise NotImplementedError

    def _state(self) -> State:
        self._require_control("save the state", phases.SAVE)
        return {
            "games": super()._state(),
            "view": capture(self),
            "policies": self._policies(),
            "opponents": {side: capture(runner) for side, runner in self._opponents.items()},
        }

    def _load(self, state: State, *, truncate: bool) -> tuple[Any, InfoBatch]:
        require_same(state["policies"], self._policies(), _SAME_OPPONENTS)
        result = super()._load(state["games"], truncate=truncate)
        restore(self, state["view"])
        for side, runner in self._opponents.items():
            restore(runner, state["opponents"][side])
        self._control.holder = self._token
        return result

    def _policies(self) -> State:
        """The opponents, as far as one can be told from another in a new process."""
        identity: State = {}
        for side, runner in sorted(self._opponents.items()):
            name = f"the opponent {self._side_name(side)!r}"
            alike = sorted(other for other, each in self._opponents.items() if each is runner)
            identity |= runner.identity(name)
            identity[f"{name} sharing its policy among"] = [*map(self._side_name, alike)]
        return identity

    def _runner(
        self, policy: Policy, team: int, deterministic: bool | None, name: str
    ) -> PolicyRunner:
        deterministic = self._deterministic if deterministic is None else deterministic
        engine = self._engine
        return PolicyRunner(
            policy, engine, engine.layout.teams[team], deterministic=deterministic, name=name
        )

    def _runners(self) -> Iterable[PolicyRunner]:
        return dict.fromkeys(self._opponents.values())  # one may play several sides

    def _take_control(self) -> None:
        if self._control.holder is not self._token:  # the opponents have missed some steps
            for opponent in self._runners():
                opponent.forget()
            self._control.holder = self._token

    def _require_control(self, doing: str, allowed: Sequence[Phase]) -> None:
        self._engine.require(doing, allowed)
        if self._control.holder is not self._token:
            raise VecEnvStateError(f"Cannot {doing}, because {self._missed}. Call its reset().")

    def _score(self, sides: NDArray[np.int64]) -> None:
        """Tell each pool how its games have just ended. `sides` has the learner's, by copy."""
        log, seated = self._engine.batcher, self._opponents.items()
        # By policy, because a game counts once for a pool that plays several sides.
        for pool in {id(each.policy): each for _, each in seated if each.keeps_score}.values():
            own = {side for side, each in seated if each.policy is pool.policy}
            if met := [c for c in log.ended if c not in log.cut_short and own != {sides[c]}]:
                pool.score(met, outcomes(self._returns[met])[np.arange(len(met)), sides[met]])

    def _begin_games(self) -> None:
        if began := self._engine.batcher.began:
            self._returns[began] = 0
            for opponent in self._runners():
                opponent.begin(began)
