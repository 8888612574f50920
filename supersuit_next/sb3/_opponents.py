"""The opponents that a job gains as it trains, which a restarted script does not have.

In self-play those are copies of the learner. So their weights and preprocessing are saved, and a
load makes them again from the learner. Any other opponent is the script's to give.
"""

# ruff: noqa: SLF001  (views, pools and frozen policies hide from users what is saved here)

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.stacks import vector_layers
from supersuit_next._core.states import State
from supersuit_next._policies.frozen import stored
from supersuit_next._policies.frozen.policy import FrozenPolicy
from supersuit_next._policies.networks import network_of
from supersuit_next._policies.pool import OpponentPool
from supersuit_next._policies.seating import KeptModel
from supersuit_next._policies.snapshots import snapshot_of
from supersuit_next._resume.envelope import fingerprint
from supersuit_next.sb3._progress import as_arrays, as_tensors

_FROZEN: dict[str, type[FrozenPolicy]] = {"FrozenPolicy": FrozenPolicy, "KeptModel": KeptModel}


class Opponents:
    """Saves and loads who plays against a model. Any env but a view has no opponents."""

    def __init__(self, model: BaseAlgorithm, envs: Any) -> None:
        *_, base = vector_layers(envs)
        self._model, self._view = model, getattr(base, "_view", None)
        self._given = self._by_place()

    def require_savable(self) -> None:
        """Raise if there is a new opponent that a load could not make."""
        for place, policy in self._by_place().items():
            if policy is not self._given.get(place) and self._as_copy(policy) is None:
                raise VecEnvTypeError(
                    f"Cannot save the opponent {policy!r}, which joined during training and is no "
                    "copy of the model. Put it in a pool from the start, with the weight 0. Or "
                    "give the callback get_state() and a set_state(state) that brings it back."
                )

    def save(self) -> list[State]:
        """Plain data, which need not be copies."""
        return [
            {
                "sides": sides,
                "deterministic": runner._seats.deterministic,
                "is_given": runner.policy is self._given.get((sides[0], None)),
                "copy": self._as_copy(runner.policy),
                "members": [*map(self._as_copy, _members(runner.policy))],
            }
            for runner, sides in self._sides().items()
        ]

    def load(self, saved: list[State]) -> None:
        """Seat the opponents that `save` found. If some are missing, the env's load says so."""
        for seated in saved:
            if self._view is None or not self._view.opponents.keys() >= set(seated["sides"]):
                continue
            policy = self._view.opponents[seated["sides"][0]].policy
            if isinstance(policy, OpponentPool) and seated["members"]:
                self._refill(policy, seated["members"])
            elif (copy := seated["copy"]) is not None:
                if seated["is_given"] and not copy["frozen"] and self._is_bare_copy(policy):
                    _load_weights(policy, copy)  # a callback may go on updating this very object
                else:
                    policy = self._restored(policy, copy)
            if seated["copy"] or not seated["is_given"]:
                for side in seated["sides"]:
                    self._view.set_opponent(side, policy, seated["deterministic"])

    def _refill(self, pool: OpponentPool, members: list[State | None]) -> None:
        """Give the pool these members. The env's load then gives it their weights and scores."""
        present = [*pool.policies, *[None] * len(members)]
        restored = [*map(self._restored, present, members)]
        if all(each is not None for each in restored):
            pool._policies[:] = restored
            pool.weights = [1.0] * len(pool)
            pool.wins, pool.draws, pool.losses = np.zeros((3, len(pool)), np.int64)

    def _restored(self, present: Any, copy: State | None) -> Any:
        """The policy that `copy` describes. That is the `present` one if it is no different."""
        if copy is None or fingerprint(self._as_copy(present)) == fingerprint(copy):
            return present
        model = snapshot_of(self._model if copy["is_algorithm"] else self._model.policy)
        _load_weights(model, copy)
        if copy["frozen"] is not None:
            kind, preprocessing = copy["frozen"]
            return _FROZEN[kind]._of(model, stored.from_plain(preprocessing))
        if copy["is_algorithm"]:
            model._last_original_obs = None  # it needs no `VecNormalize`
        return model

    def _as_copy(self, policy: Any) -> State | None:
        """The policy as plain data, if it is a copy of the learner. Else None."""
        is_frozen = type(policy) in _FROZEN.values()
        model = policy.policy if is_frozen else policy
        if not self._is_bare_copy(model):
            return None
        frozen = is_frozen and (type(policy).__name__, stored.as_plain(policy._preprocessing))
        return {
            "is_algorithm": isinstance(model, BaseAlgorithm),
            "weights": as_arrays(network_of(model).state_dict()),
            "exploration_rate": getattr(model, "exploration_rate", None),
            "frozen": frozen or None,
        }

    def _is_bare_copy(self, model: Any) -> bool:
        """Whether it is a model or a network like the learner's, and has no env to learn on."""
        learner, network = self._model, network_of(model)
        return (
            type(model) in (type(learner), type(learner.policy))
            and getattr(model, "env", None) is None
            and network is not learner.policy
            and repr(network) == repr(learner.policy)  # which names each layer and its size
        )

    def _sides(self) -> dict[Any, list[int]]:
        """The sides that each of the view's runners plays."""
        sides: dict[Any, list[int]] = {}
        for side, runner in self._view.opponents.items() if self._view else ():
            sides.setdefault(runner, []).append(side)
        return sides

    def _by_place(self) -> dict[tuple[int, int | None], Any]:
        """Each opponent, by its side and by its index if it is in a pool."""
        return {
            (side, index): policy
            for runner, sides in self._sides().items()
            for side in sides
            for index, policy in [(None, runner.policy), *enumerate(_members(runner.policy))]
        }


def _members(policy: Any) -> tuple[Any, ...]:
    return policy.policies if isinstance(policy, OpponentPool) else ()


def _load_weights(model: Any, copy: State) -> None:
    network_of(model).load_state_dict(as_tensors(copy["weights"]))
    if copy["exploration_rate"] is not None:
        model.exploration_rate = copy["exploration_rate"]
