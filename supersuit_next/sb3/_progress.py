"""What training changes in Stable-Baselines3's objects, as plain data and back."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from stable_baselines3.common import buffers, noise, vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.save_util import recursive_getattr

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.states import State, damaged, require_like
from supersuit_next._resume.wrapper_memory import Memory
from supersuit_next.sb3._buffers import KEPT

# SB3's attributes that change as a run goes on. An object need not have them all.
_PROGRESS: dict[type, str] = {
    BaseAlgorithm: """num_timesteps _total_timesteps _n_updates _n_calls _episode_num
        _current_progress_remaining exploration_rate _last_obs _last_original_obs
        _last_episode_starts _last_lstm_states ep_info_buffer ep_success_buffer""",
    vec_env.VecNormalize: "obs_rms ret_rms returns old_obs old_reward training",
    vec_env.VecMonitor: "episode_count episode_returns episode_lengths",
    vec_env.VecFrameStack: "stacked_obs",
    vec_env.VecTransposeImage: "",
    vec_env.VecCheckNan: "",
    vec_env.VecVideoRecorder: "step_id",
    vec_env.StackedObservations: "stacked_obs sub_stacked_observations",
    RunningMeanStd: "mean var count",
    noise.NormalActionNoise: "",
    noise.OrnsteinUhlenbeckActionNoise: "noise_prev",
}
_REPLAYED = "observations next_observations actions rewards dones timeouts"


def progress(thing: Any) -> Any:
    """The attributes of a model, a wrapper or a noise that `_PROGRESS` lists, or else None."""
    return _progress(thing) if _names(thing) else None


def resume(thing: Any, saved: Any) -> Any:
    """Give `thing` what `progress` took from one like it. Return it, or what replaces it."""
    if _names(thing):
        vars(thing).update({k: resume(vars(thing).get(k), x) for k, x in (saved or {}).items()})
        return thing
    if isinstance(thing, Mapping) and isinstance(saved, Mapping):
        return {key: resume(thing.get(key), value) for key, value in saved.items()}
    if hasattr(thing, "_make"):  # a recurrent model's named tuple of tensors
        return type(thing)(*as_tensors(saved, thing[0][0].device))
    return saved


def memory_of(thing: Any, noun: str = "wrapper") -> Memory:
    """What the user's own class remembers, beyond SB3's attributes."""
    return Memory(thing, _is_covered, noun)


class Weights:
    """A model's networks, their optimisers, and its learned tensors, such as SAC's entropy."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self._model = model
        parts, tensors = (
            {name: recursive_getattr(model, name) for name in names}
            for names in model._get_torch_save_params()  # noqa: SLF001
        )
        self.optimizers = {k: x for k, x in parts.items() if isinstance(x, torch.optim.Optimizer)}
        self._tensors = {k: x for k, x in tensors.items() if x is not None and x.requires_grad}

    def save(self) -> State:
        """Plain data, which need not be copies."""
        saved: State = as_arrays(self._model.get_parameters() | self._tensors)
        return saved

    def check(self, saved: State) -> None:
        """Raise unless `load` could take it."""
        here = self.save()
        if here.keys() != saved.keys():
            raise damaged("its networks are not those of this kind of model")
        require_like(here, saved)
        for name, optimizer in self.optimizers.items():
            for group, old in zip(optimizer.param_groups, saved[name]["param_groups"], strict=True):
                for setting in ("amsgrad", "centered", "momentum"):  # each adds a running average
                    if group.get(setting) and not old.get(setting):
                        raise VecEnvValueError(
                            f"The checkpoint's optimiser had no {setting}, so it lacks what this "
                            f"one needs. Make the model without {setting}. Nothing was changed."
                        )

    def load(self, saved: State) -> None:
        """Take what `save` gave. The optimisers keep their own settings."""
        saved = as_tensors(saved)
        for name, optimizer in self.optimizers.items():
            # SB3 sets the rate from the model's schedule before each update.
            for group, old in zip(optimizer.param_groups, saved[name]["param_groups"], strict=True):
                old.update({k: x for k, x in group.items() if k not in ("params", "lr")})
        for name, tensor in self._tensors.items():
            tensor.data.copy_(saved.pop(name))
        self._model.set_parameters(saved)


class Buffer:
    """What a model's rollout buffer or replay buffer holds between two updates."""

    def __init__(self, model: Any) -> None:
        self._replays = hasattr(model, "replay_buffer")
        self._buffer = model.replay_buffer if self._replays else model.rollout_buffer
        self._memory = Memory(self._buffer, _is_covered, "replay buffer", saved_apart=[KEPT])

    def identity(self) -> State:
        """What must be equal where it is saved and loaded."""
        if not self._replays:
            return {}
        forms = {f"the replay buffer's {k}": (x.shape, x.dtype.str) for k, x in self._arrays()}
        return {"the replay buffer": type(self._buffer).__name__, **forms}

    def save(self) -> State:
        """All but the content of `filled`."""
        buffer, replay = self._buffer, None
        if self._replays:
            replay = {"pos": buffer.pos, "full": buffer.full, "memory": self._memory.save()}
        return {"padding": vars(buffer).get(KEPT), "replay": replay}

    def filled(self, saved: State) -> list[NDArray[Any]]:
        """Views of the parts of the replay buffer that are in use in the saved state."""
        if not self._replays:
            return []
        # With optimize_memory_usage, the last next observation lies one past the last transition.
        end = None if saved["replay"]["full"] else saved["replay"]["pos"] + 1
        return [array[:end] for _, array in self._arrays()]

    def check(self, saved: State) -> None:
        """Raise unless `load` could take it."""
        if self._replays:
            if not 0 <= saved["replay"]["pos"] < self._buffer.buffer_size:
                raise damaged("its position is outside its replay buffer")
            self._memory.check(saved["replay"]["memory"])

    def load(self, saved: State) -> None:
        """Take what `save` gave. The caller then writes the content of `filled`."""
        buffer = self._buffer
        if self._replays:
            for array in self.filled({"replay": vars(buffer)}):
                array.fill(0)
            buffer.pos, buffer.full = saved["replay"]["pos"], saved["replay"]["full"]
            self._memory.load(saved["replay"]["memory"])
        else:
            buffer.reset()
        vars(buffer).pop(KEPT, None)
        if saved["padding"] is not None:
            vars(buffer)[KEPT] = saved["padding"]

    def _arrays(self) -> list[tuple[str, NDArray[Any]]]:
        arrays = []
        for name in _REPLAYED.split():
            held = getattr(self._buffer, name, None)
            if isinstance(held, dict):
                arrays += [(f"{name}[{key!r}]", held[key]) for key in sorted(held)]
            elif held is not None:
                arrays.append((name, held))
        return arrays


def as_arrays(value: Any) -> Any:
    """Plain data, in which a tensor is marked as one."""
    if isinstance(value, torch.Tensor):
        return {"tensor": value.numpy(force=True)}
    if isinstance(value, Mapping):
        return {key: as_arrays(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_arrays, value))
    return value


def as_tensors(value: Any, device: Any = None) -> Any:
    """The value that was given to `as_arrays`."""
    if isinstance(value, dict) and value.keys() == {"tensor"}:
        return torch.as_tensor(value["tensor"], device=device)
    if isinstance(value, dict):
        return {key: as_tensors(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(as_tensors(each, device) for each in value)
    return value


def _names(thing: Any) -> list[str]:
    """Those of its attributes that `_PROGRESS` lists."""
    listed = (names for kind, names in _PROGRESS.items() if isinstance(thing, kind))
    return [name for name in next(listed, "").split() if name in vars(thing)]


def _progress(thing: Any) -> Any:
    if names := _names(thing):
        return {name: _progress(getattr(thing, name)) for name in names}
    if isinstance(thing, Mapping):
        return {key: _progress(value) for key, value in thing.items()}
    return as_arrays(thing)


def _is_covered(kind: type) -> bool:
    """Whether this module saves all that an object of this class remembers."""
    is_stock_buffer = kind.__module__ == buffers.__name__
    return is_stock_buffer or kind in (*_PROGRESS, vec_env.VecEnvWrapper, vec_env.VecEnv)
