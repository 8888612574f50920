"""What the views of teams and of seats share: opponents, scores, and copies that others use."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import choose
from supersuit_next._core.batch import ALL, WHOLE_STEP, Batch
from supersuit_next._core.errors import VecEnvStateError
from supersuit_next._core.states import State, require_like, require_same
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._engine.phases import Phase
from supersuit_next._policies.players import Policy
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._policies.sides import outcomes, side_numbers

_SAME_OPPONENTS = (
    "A state holds no policies, so first give this view those of the saved one, in the same order, "
    "with set_opponent or a pool's add"
)


class ViewStepper:
    """Steps one team or seat of the games, and has policies play the others.

    A view goes on only if it has seen the engine's latest call to its end. So it needs a reset
    after any other view has used the copies, and after an error or Ctrl-C in the middle of a call.

    Args:
        sides: For each team or seat, in order: the name of its side.
        deterministic: Whether opponents that are models take their likeliest action.
        why_behind: Why the view may have missed a call, in words for an error.

    Attributes:
        opponents: By the index of a team or seat. One runner may play several.
    """

    def __init__(
        self, engine: Engine, sides: Mapping[Any, str], deterministic: bool, why_behind: str
    ) -> None:
        self._engine, self._why_behind = engine, why_behind
        self._names, self._side_numbers = [*map(str, sides)], side_numbers(sides)
        self._deterministic = choose("deterministic", deterministic, (True, False))
        self._calls_seen = -1
        self.opponents: dict[int, PolicyRunner] = {}
        self._returns = np.zeros((engine.layout.num_copies, len(sides)))  # in the games under way

    def save(self) -> State:
        """The games, the view's own part in them, and what the opponents remember."""
        self._require_up_to_date("save the state", phases.SAVE)
        return {
            "games": self._save_games(),
            "view": self._save_own(),
            "policies": self._policies(),
            "opponents": {side: runner.save() for side, runner in self.opponents.items()},
        }

    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        """Go on from what `save` gave."""
        require_same(state["policies"], self._policies(), _SAME_OPPONENTS)
        require_like(self._save_own(), state["view"])
        batch = self._load_games(state["games"], truncate)
        self._load_own(state["view"])
        for side, runner in self.opponents.items():
            runner.load(state["opponents"][side])
        self._catch_up()
        return [batch]

    def _save_games(self) -> State:
        raise NotImplementedError

    def _load_games(self, state: State, truncate: bool) -> Batch:
        raise NotImplementedError

    def _save_own(self) -> State:
        return {"returns": self._returns}

    def _load_own(self, state: State) -> None:
        self._returns[...] = state["returns"]

    def _policies(self) -> State:
        """The opponents, as far as one can be told from another in a new process."""
        identity: State = {}
        for side, runner in sorted(self.opponents.items()):
            name = f"the opponent {self._names[side]!r}"
            alike = sorted(other for other, each in self.opponents.items() if each is runner)
            identity |= runner.identity(name)
            identity[f"{name} sharing its policy among"] = [self._names[each] for each in alike]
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
        return dict.fromkeys(self.opponents.values())  # one may play several seats

    def _is_up_to_date(self) -> bool:
        return self._calls_seen == self._engine.calls

    def _catch_up(self) -> None:
        """Record that the view has taken in all that the engine has done. It ends each call."""
        self._calls_seen = self._engine.calls

    def _receive(self, num_copies: int | None) -> list[Batch]:
        """The engine's batches, of a step that this view sent."""
        if num_copies == WHOLE_STEP:
            self._require_up_to_date("collect a step", phases.STEP_WAIT)
        else:
            self._require_up_to_date("receive", phases.RECV)
        return self._engine.recv(num_copies)

    def _require_up_to_date(self, doing: str, allowed: Sequence[Phase]) -> None:
        self._engine.require(doing, allowed)
        if self._calls_seen != self._engine.calls:
            raise VecEnvStateError(f"Cannot {doing}, because {self._why_behind}. Call its reset().")

    def _forget_games(self) -> None:
        """The opponents have missed some steps, so they must take up every game afresh."""
        for opponent in self._runners():
            opponent.forget()

    def _score(self, learner: NDArray[np.int64]) -> None:
        """Tell each pool how its games have just ended. `learner` is its team or seat, by copy."""
        log, seated = self._engine.batcher, self.opponents.items()
        # By policy, because a game counts once for a pool that plays several teams or seats.
        pools = {id(each.policy): each for _, each in seated if each.keeps_score}
        if not (pools and log.ended):
            return
        ended = np.array(log.ended, np.intp)
        if log.cut_short:
            ended = np.setdiff1d(ended, log.cut_short)
        places = learner[ended]
        results = outcomes(self._returns[ended], self._side_numbers)[np.arange(len(ended)), places]
        for pool in pools.values():
            own = [place for place, each in seated if each.policy is pool.policy]
            met = places != own[0] if len(own) == 1 else ALL  # the learner may have had its seat
            pool.score(ended[met], results[met])

    def _begin_games(self) -> None:
        if self._engine.batcher.began:
            began = np.array(self._engine.batcher.began, np.intp)
            self._returns[began] = 0
            for opponent in self._runners():
                opponent.begin(began)
