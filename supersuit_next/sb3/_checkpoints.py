"""One file with a Stable-Baselines3 model's progress, its env's state, and the generators."""

import inspect
import random
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvStateError, VecEnvTypeError
from supersuit_next._core.files import FilePath, read_path
from supersuit_next._core.states import State, require_same
from supersuit_next._resume import fields, version_1, version_2
from supersuit_next._resume.envelope import CHECKPOINT, pack, refusing_damage, unpack
from supersuit_next._resume.state_dict import SavedStack
from supersuit_next.sb3 import _checkpoint_file, _noise
from supersuit_next.sb3._checkpoint_file import CheckpointFile
from supersuit_next.sb3._progress import (
    Buffer,
    Weights,
    as_arrays,
    as_tensors,
    memory_of,
    progress,
    resume,
)

# What a `VecNormalize` must share with the one whose statistics it takes.
_NORMALIZING = "norm_obs norm_reward norm_obs_keys clip_obs clip_reward gamma epsilon"
# The methods of a callback that SB3 calls between two updates.
_BETWEEN_UPDATES = ("on_training_start", "on_rollout_start", "on_training_end")


def save_checkpoint(path: FilePath, model: BaseAlgorithm) -> None:
    """Save a model, its replay buffer, its env's games and the global generators, all together.

    Call it between updates: after `model.learn`, or in a callback's `_on_rollout_start`. An older
    file at `path` stays whole until the new one is. `sb3.learn` saves and loads for you.

    Args:
        path: The file to write.
        model: An on-policy or off-policy model of SB3 or sb3-contrib, on an `SB3VecEnv` that was
            made with `resumable=True`. SB3's wrappers may go around that. A wrapper, a replay
            buffer or an action noise of your own needs `get_state()` and `set_state(state)`,
            unless its attributes are all numbers, strings or arrays.
    """
    Training(model).save(read_path("path", path))


def load_checkpoint(
    path: FilePath, model: BaseAlgorithm, *, on_mismatch: Literal["raise", "truncate"] = "raise"
) -> None:
    """Bring a new model, its env and the global generators to where `save_checkpoint` found them.

    Then go on with `model.learn(total - model.num_timesteps, reset_num_timesteps=False)`. No code
    is run from the file, so the hyperparameters are those of `model`. A file that does not fit it
    changes nothing.

    Args:
        path: The file to read.
        model: Made as the saved one was, on an env that is made and wrapped as its env was.
        on_mismatch: As for `load_state_dict`.
    """
    path, training = read_path("path", path), Training(model)
    with _checkpoint_file.reading(path) as file:
        training.load(training.read(file), file, on_mismatch)


class Training:
    """Saves and loads a model together with its env.

    Attributes:
        adapter: The `SB3VecEnv` under SB3's wrappers.
    """

    def __init__(self, model: Any) -> None:
        self._wrappers, self.adapter = wrappers_and_env(_checked(model).env)
        if not hasattr(self.adapter, "load_state_dict"):
            raise VecEnvTypeError(
                "Expected the model's env to come from sb3.make_vec(..., resumable=True), got "
                f"{self.adapter!r}."
            )
        self._model, self._layers = model, [model, *self._wrappers]
        self._weights, self._buffer = Weights(model), Buffer(model)
        self._memories = [*map(memory_of, self._wrappers)]

    def save(self, path: Path, job: State | None = None) -> None:
        """Write a checkpoint, with what `sb3.learn` keeps of its own as `job`."""
        model, method = self._model, _running_method(self._model)
        _require_between_updates(model, method)
        state = {
            "identity": self._identity(),
            "env": self.adapter.state_dict(),
            "progress": [*map(progress, self._layers)],
            "memories": [memory.save() for memory in self._memories],
            "parameters": self._weights.save(),
            "buffer": (buffer := self._buffer.save()),
            "noise": _noise.save(model, rollout_has_begun=method == "on_rollout_start"),
            "action_space": model.action_space.np_random.bit_generator.state,
            "random": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": as_arrays([torch.get_rng_state(), *torch.cuda.get_rng_state_all()]),
            "job": job,
        }
        fields.check_before_saving(fields.Checkpoint, state)
        _checkpoint_file.write(path, pack(CHECKPOINT, state), self._buffer.filled(buffer))

    def read(self, file: CheckpointFile) -> State:
        """The checkpoint in its present form, or an error unless it fits. Nothing is loaded."""
        state: State = unpack(CHECKPOINT, file.envelope, self._checked_state)
        with refusing_damage():
            file.check_arrays(self._buffer.filled(state["buffer"]))
        return state

    def load(self, state: State, file: CheckpointFile, on_mismatch: str) -> None:
        """Take what `read` gave."""
        model = self._model
        with SavedStack(self.adapter.vector_env).engine.loading(), refusing_damage():
            self.adapter.load_state_dict(state["env"], on_mismatch=on_mismatch)
            self._weights.load(state["parameters"])
            for layer, saved in zip(self._layers, state["progress"], strict=True):
                resume(layer, saved)
                if isinstance(layer, vec_env.VecVideoRecorder):  # the load has ended its game
                    layer.recording, layer.recorded_frames = False, []
            vars(model)["_num_timesteps_at_start"] = model.num_timesteps
            for memory, saved in zip(self._memories, state["memories"], strict=True):
                memory.load(saved)
            self._buffer.load(state["buffer"])
            file.fill(self._buffer.filled(state["buffer"]))
            _noise.load(model, state["noise"])
            if state["action_space"] is not None:
                model.action_space.np_random.bit_generator.state = state["action_space"]
            random.setstate(state["random"])
            np.random.set_state(state["numpy"])
            on_cpu, *on_gpus = as_tensors(state["torch"])
            torch.set_rng_state(on_cpu)
            torch.cuda.set_rng_state_all(on_gpus[: torch.cuda.device_count()])

    def _checked_state(self, state: Any, version: int) -> Any:
        require_same(state["identity"], self._identity())
        if version == 1:
            state = version_1.checkpoint(state, self._memories)
        if version <= 2:
            state = version_2.checkpoint(state)
        fields.check(fields.Checkpoint, state)
        self._weights.check(state["parameters"])
        self._buffer.check(state["buffer"])
        for memory, saved in zip(self._memories, state["memories"], strict=True):
            memory.check(saved)
        return state

    def _identity(self) -> State:
        weights = self._model.policy.state_dict()
        normalizers = [each for each in self._wrappers if isinstance(each, vec_env.VecNormalize)]
        return {
            "the model and SB3's wrappers": [type(layer).__name__ for layer in self._layers],
            "the weights": list(weights),
            **{f"the shape of {name}": list(each.shape) for name, each in weights.items()},
            **{
                "the optimiser" if name == "policy.optimizer" else name: type(each).__name__
                for name, each in self._weights.optimizers.items()
            },
            **{
                f"{name} in VecNormalize": [getattr(layer, name) for layer in normalizers]
                for name in _NORMALIZING.split()
            },
            **self._buffer.identity(),
            **_noise.identity(self._model),
        }


def wrappers_and_env(env: Any) -> tuple[list[Any], Any]:
    """SB3's wrappers from the outside in, and what is inside them."""
    wrappers = []
    while isinstance(env, vec_env.VecEnvWrapper):
        wrappers.append(env)
        env = env.venv
    return wrappers, env


def _checked(model: Any) -> BaseAlgorithm:
    if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise VecEnvTypeError(
            f"Expected an on-policy or off-policy model, such as PPO or DQN, got {brief(model)}. "
            "For any other, use its own save, and the state_dict of the env's unwrapped."
        )
    if not isinstance(model.policy, torch.nn.Module):
        raise VecEnvTypeError(
            f"A checkpoint holds the weights of a torch module, but the model's policy is "
            f"{brief(model.policy)}. Use its own save, and the state_dict of the env's unwrapped."
        )
    return model


def _running_method(model: Any) -> str | None:
    """The callback's method that `model.learn` is in. It is "learn" if none, and None outside it.

    The call stack is the only witness: an off-policy model looks the same before an update as after
    it, and so does a rollout of one step before and after that step.
    """
    method, frame = "learn", inspect.currentframe()
    while frame := frame and frame.f_back:
        name = frame.f_code.co_name
        if name in (*_BETWEEN_UPDATES, "on_step", "on_rollout_end"):
            method = name
        elif name == "learn" and frame.f_locals.get("self") is model:
            return method
    return None


def _require_between_updates(model: Any, method: str | None) -> None:
    is_between = vars(model)["_last_obs"] is not None and method in (*_BETWEEN_UPDATES, None)
    if isinstance(model, OnPolicyAlgorithm) and method != "on_rollout_start":
        # A callback may have stopped `learn` in the middle of a rollout.
        has_played = model.num_timesteps != vars(model)["_num_timesteps_at_start"]
        is_between &= model.rollout_buffer.generator_ready or not has_played
    if not is_between:
        raise VecEnvStateError(
            "A checkpoint can be saved only between two updates. Call save_checkpoint after "
            "learn() has run to its end, or in a callback's _on_rollout_start."
        )
