"""One file with a Stable-Baselines3 model's progress, its env's state, and the generators."""

import io
import pickletools
import random
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvStateError, VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, explained, read_path, replacing
from supersuit_next._core.states import State, require_like, require_same
from supersuit_next._resume import fields, version_1
from supersuit_next._resume.envelope import CHECKPOINT, pack, refusing_damage, unpack
from supersuit_next._resume.state_dict import SavedStack
from supersuit_next._resume.wrapper_memory import Memory

# SB3's attributes that change as a run goes on. An object need not have them all.
_PROGRESS: dict[type, str] = {
    OnPolicyAlgorithm: """num_timesteps _num_timesteps_at_start _total_timesteps _n_updates
        _episode_num _current_progress_remaining _last_obs _last_original_obs _last_episode_starts
        _last_lstm_states ep_info_buffer ep_success_buffer""",
    vec_env.VecNormalize: "obs_rms ret_rms returns old_obs old_reward training",
    vec_env.VecMonitor: "episode_count episode_returns episode_lengths",
    vec_env.VecFrameStack: "stacked_obs",
    vec_env.VecTransposeImage: "",
    vec_env.VecCheckNan: "",
    vec_env.VecVideoRecorder: "step_id",
    vec_env.StackedObservations: "stacked_obs sub_stacked_observations",
    RunningMeanStd: "mean var count",
}
# What a `VecNormalize` must share with the one whose statistics it takes.
_NORMALIZING = "norm_obs norm_reward norm_obs_keys clip_obs clip_reward gamma epsilon"


def save_checkpoint(path: FilePath, model: BaseAlgorithm) -> None:
    """Save an on-policy model, its env's games and the global random generators, all together.

    Call it between updates: after `learn`, or in a callback's `_on_rollout_start`. An older file
    at `path` stays whole until the new one is.

    Args:
        path: The file to write.
        model: PPO, A2C, MaskablePPO or RecurrentPPO, on an `SB3VecEnv` that was made with
            `resumable=True`. SB3's wrappers may go around that. So may one of your own, which
            needs `get_state()` and `set_state(state)` unless its attributes are all numbers,
            strings or arrays.
    """
    path, (layers, adapter) = read_path("path", path), _layers(model)
    _require_between_updates(model)
    state = {
        "identity": _identity(layers),
        "env": adapter.state_dict(),
        "progress": [_progress(layer) for layer in layers],
        "memories": [memory.save() for memory in _memories(layers)],
        "parameters": _as_arrays(model.get_parameters()),
        "random": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": _as_arrays([torch.get_rng_state(), *torch.cuda.get_rng_state_all()]),
    }
    fields.check_before_saving(fields.Checkpoint, state)
    with replacing(path) as draft:
        torch.save(pack(CHECKPOINT, state), draft, pickle_protocol=2)


def load_checkpoint(
    path: FilePath, model: BaseAlgorithm, *, on_mismatch: Literal["raise", "truncate"] = "raise"
) -> None:
    """Bring a new model, its env and the global generators to where `save_checkpoint` found them.

    Then go on with `model.learn(steps, reset_num_timesteps=False)`. No code is run from the file,
    so the hyperparameters are those of `model`. A file that does not fit it changes nothing.

    Args:
        path: The file to read.
        model: Made as the saved one was, on an env that is made and wrapped as its env was.
        on_mismatch: As for `load_state_dict`.
    """
    path, (layers, adapter) = read_path("path", path), _layers(model)
    state = unpack(CHECKPOINT, _envelope_in(path), partial(_read, layers))
    with SavedStack(adapter.vector_env).engine.loading(), refusing_damage():
        adapter.load_state_dict(state["env"], on_mismatch=on_mismatch)
        model.set_parameters(_as_tensors(state["parameters"]))
        for layer, progress in zip(layers, state["progress"], strict=True):
            _resume(layer, progress or {})
        for memory, saved in zip(_memories(layers), state["memories"], strict=True):
            memory.load(saved)
        random.setstate(state["random"])
        np.random.set_state(state["numpy"])
        on_cpu, *on_gpus = _as_tensors(state["torch"])
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus[: torch.cuda.device_count()])


def _envelope_in(path: Path) -> State:
    """The dict that `torch.save` wrote: a zip file, with its pickle in an uncompressed entry.

    The pickle's strings and numbers are read off, and it is never run. Even with `weights_only`,
    `torch.load` lets a few bytes ask for any amount of memory.
    """
    with explained(f"read {path}"):
        content = path.read_bytes()
    values: list[Any] = []
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as archive:
        (entry,) = (each for each in archive.infolist() if each.filename.endswith("/data.pkl"))
        if entry.compress_type == zipfile.ZIP_STORED:
            steps = islice(pickletools.genops(archive.read(entry)), 100)
            values = [value for step, value, _ in steps if step.name in ("BINUNICODE", "BININT1")]
    match values:
        case ["format", name, "version", version, "data", str(text), "latin1", "sha256", digest]:
            # A pickle of protocol 2 holds bytes as a string.
            data = text.encode("latin1", "replace")
            return {"format": name, "version": version, "data": data, "sha256": digest}
    raise VecEnvValueError(
        f"{path} is damaged, or is not from save_checkpoint. Load an earlier one."
    )


def _read(layers: list[Any], state: Any, version: int) -> Any:
    """The checkpoint in its present form, or an error unless it fits. Nothing is loaded."""
    require_same(state["identity"], _identity(layers))
    if version == 1:
        state = version_1.checkpoint(state, _memories(layers))
    fields.check(fields.Checkpoint, state)
    require_like(_as_arrays(layers[0].policy.state_dict()), state["parameters"]["policy"])
    for memory, saved in zip(_memories(layers), state["memories"], strict=True):
        memory.check(saved)
    return state


def _memories(layers: list[Any]) -> list[Memory]:
    return [Memory(wrapper, _is_covered) for wrapper in layers[1:]]


def _layers(model: Any) -> tuple[list[Any], Any]:
    """The model and SB3's wrappers, and the adapter inside those."""
    if not isinstance(model, OnPolicyAlgorithm):
        raise VecEnvTypeError(
            f"Expected an on-policy model such as PPO, got {brief(model)}. For any other, use its "
            "own save and save_replay_buffer, and the state_dict of the env's unwrapped."
        )
    layers, env = [model], model.env
    while isinstance(env, vec_env.VecEnvWrapper):
        layers, env = [*layers, env], env.venv  # type: ignore[list-item]
    if not hasattr(env, "load_state_dict"):
        raise VecEnvTypeError(
            f"Expected the model's env to come from sb3.make_vec(..., resumable=True), got {env!r}."
        )
    return layers, env


def _is_covered(kind: type) -> bool:
    """Whether `_PROGRESS` lists all that a wrapper of this class remembers."""
    return kind in (*_PROGRESS, vec_env.VecEnvWrapper, vec_env.VecEnv)


def _identity(layers: list[Any]) -> State:
    policy = layers[0].policy
    weights = policy.state_dict()
    normalizers = [layer for layer in layers if isinstance(layer, vec_env.VecNormalize)]
    return {
        "the model and SB3's wrappers": [type(layer).__name__ for layer in layers],
        "the weights": list(weights),
        **{f"the shape of {name}": list(each.shape) for name, each in weights.items()},
        "the optimiser": type(policy.optimizer).__name__,
        **{
            f"{name} in VecNormalize": [getattr(layer, name) for layer in normalizers]
            for name in _NORMALIZING.split()
        },
    }


def _require_between_updates(model: Any) -> None:
    buffer = model.rollout_buffer
    steps = model.num_timesteps - vars(model)["_num_timesteps_at_start"]
    not_begun = not (buffer.pos or buffer.full or steps % (model.n_steps * model.n_envs))
    if vars(model)["_last_obs"] is None or not (buffer.generator_ready or not_begun):
        raise VecEnvStateError(
            "A checkpoint can be saved only between two updates. Call save_checkpoint after "
            "learn() has run to its end, or in a callback's _on_rollout_start."
        )


def _names(thing: Any) -> list[str]:
    """Those of its attributes that `_PROGRESS` lists."""
    listed = (names for kind, names in _PROGRESS.items() if isinstance(thing, kind))
    return [name for name in next(listed, "").split() if name in vars(thing)]


def _progress(thing: Any) -> Any:
    if names := _names(thing):
        return {name: _progress(getattr(thing, name)) for name in names}
    if isinstance(thing, Mapping):
        return {key: _progress(value) for key, value in thing.items()}
    return None if isinstance(thing, vec_env.VecEnvWrapper) else _as_arrays(thing)


def _resume(thing: Any, saved: Any) -> Any:
    """Give `thing` what `_progress` took from one like it. Return it, or what replaces it."""
    if _names(thing):
        vars(thing).update({k: _resume(vars(thing).get(k), value) for k, value in saved.items()})
        return thing
    if isinstance(thing, Mapping) and isinstance(saved, Mapping):
        return {key: _resume(thing.get(key), value) for key, value in saved.items()}
    if hasattr(thing, "_make"):  # a recurrent model's named tuple of tensors
        return type(thing)(*_as_tensors(saved, thing[0][0].device))
    return saved


def _as_arrays(value: Any) -> Any:
    """Plain data, in which a tensor is marked as one."""
    if isinstance(value, torch.Tensor):
        return {"tensor": value.numpy(force=True)}
    if isinstance(value, Mapping):
        return {key: _as_arrays(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_as_arrays, value))
    return value


def _as_tensors(value: Any, device: Any = None) -> Any:
    if isinstance(value, dict) and value.keys() == {"tensor"}:
        return torch.as_tensor(value["tensor"], device=device)
    if isinstance(value, dict):
        return {key: _as_tensors(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_as_tensors(each, device) for each in value)
    return value
