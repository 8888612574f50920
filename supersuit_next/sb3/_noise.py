"""Saving the noise with which a model explores, and keeping SB3 from renewing it after a load.

`learn` resets the action noise as it begins, and each rollout draws gSDE's noise before it calls
`on_rollout_start`. The run that never stopped did neither again at the point of the save.
"""

from functools import partial
from typing import Any

from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from supersuit_next._core.states import State
from supersuit_next.sb3._progress import as_arrays, as_tensors, memory_of, progress, resume

# The methods that a load replaces on the model, until its next rollout begins.
_REPLACED = ("collect_rollouts", "_excluded_save_params")


def identity(model: Any) -> State:
    """What must be equal where the noise is saved and loaded."""
    noise = getattr(model.action_noise, "base_noise", model.action_noise)
    return {} if noise is None else {"the action noise": type(noise).__name__}


def save(model: Any, *, rollout_has_begun: bool) -> State:
    """Plain data, which need not be copies."""
    if isinstance(model.collect_rollouts, _FirstRollout):
        return model.collect_rollouts.saved  # nothing has been played since a load
    drawn = None
    if model.use_sde and rollout_has_begun:
        distribution = _explorer(model).action_dist
        drawn = as_arrays([distribution.exploration_mat, distribution.exploration_matrices])
    noises = [
        {"progress": progress(noise), "memory": memory_of(noise, "action noise").save()}
        for noise in _action_noises(model)
    ]
    return {"sde": drawn, "actions": noises}


def load(model: Any, saved: State) -> None:
    """Have the model's next rollout begin with the noise that `save` gave."""
    _restore_methods(model)
    if saved["actions"] or (model.use_sde and saved["sde"]):
        model.collect_rollouts = _FirstRollout(model, saved)
        # `model.save` must leave these out.
        excluded = [*model._excluded_save_params(), *_REPLACED]  # noqa: SLF001
        model._excluded_save_params = partial(list, excluded)  # noqa: SLF001


class _FirstRollout:
    """Stands for a loaded model's `collect_rollouts`, for one call."""

    def __init__(self, model: Any, saved: State) -> None:
        self._model, self.saved = model, saved

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        _restore_methods(model)
        for noise, own in zip(_action_noises(model), self.saved["actions"], strict=False):
            resume(noise, own["progress"])
            memory_of(noise).load(own["memory"])
        if model.use_sde and self.saved["sde"]:
            _explorer(model).reset_noise = self._set_noise
        return model.collect_rollouts(*args, **kwargs)

    def _set_noise(self, *args: Any, **kwargs: Any) -> None:
        """Stands for `reset_noise`, for one call."""
        explorer = _explorer(self._model)
        del explorer.reset_noise
        single, per_row = as_tensors(self.saved["sde"], self._model.device)
        explorer.action_dist.exploration_mat = single
        explorer.action_dist.exploration_matrices = per_row


def _restore_methods(model: Any) -> None:
    if isinstance(model.collect_rollouts, _FirstRollout):
        for name in _REPLACED:
            delattr(model, name)


def _explorer(model: Any) -> Any:
    """The network that has gSDE's noise."""
    return model.policy if isinstance(model, OnPolicyAlgorithm) else model.actor


def _action_noises(model: Any) -> list[Any]:
    """One for each row, once `learn` has begun."""
    noise = model.action_noise
    if isinstance(noise, VectorizedActionNoise):
        return noise.noises
    return [] if noise is None else [noise]
