"""Every change that this library makes to Stable-Baselines3 and sb3-contrib.

SB3 takes each row of each step for experience, and nothing that an env returns can stop that. So
`install` wraps the functions in its table. Each wrapper gets SB3's own function as `stock`, and
only calls that, unless its object is over our adapter or is a buffer that holds our padding.
"""

# ruff: noqa: SLF001 (a hook has to read SB3's private attributes)

import copy
import functools
import inspect
from collections import deque
from contextlib import suppress
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from stable_baselines3.common import buffers, callbacks, evaluation
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._policies.frozen import layers, training
from supersuit_next.sb3 import _buffers, _scores, _wrappers
from supersuit_next.sb3._steps import Rows, Stock, rows_of

_known_buffers: set[type] = {
    buffers.ReplayBuffer,
    buffers.DictReplayBuffer,
    buffers.NStepReplayBuffer,
}
_rollouts: WeakKeyDictionary[Any, _buffers.Rollout] = WeakKeyDictionary()  # by buffer: its latest


def install() -> None:
    """Wrap SB3's functions. The adapter's module calls this once, as it is imported."""
    rollout_buffers: list[type] = [buffers.RolloutBuffer, buffers.DictRolloutBuffer]
    collectors: list[type] = [OnPolicyAlgorithm]
    evaluators: list[Any] = [evaluation.evaluate_policy]
    with suppress(ImportError):  # sb3-contrib is optional
        from sb3_contrib import MaskablePPO, RecurrentPPO
        from sb3_contrib.common.maskable import buffers as maskable
        from sb3_contrib.common.maskable.evaluation import evaluate_policy
        from sb3_contrib.common.recurrent import buffers as recurrent

        rollout_buffers += [maskable.MaskableRolloutBuffer, maskable.MaskableDictRolloutBuffer]
        rollout_buffers += [recurrent.RecurrentRolloutBuffer, recurrent.RecurrentDictRolloutBuffer]
        collectors += [MaskablePPO, RecurrentPPO]
        evaluators += [evaluate_policy]
    _known_buffers.update(rollout_buffers)
    table: list[tuple[list[type], str, Stock]] = [
        ([BaseAlgorithm], "_init_callback", _add_follower),
        (collectors, "collect_rollouts", _collect_rollout),
        ([buffers.RolloutBuffer], "compute_returns_and_advantage", _compute_advantages),
        (rollout_buffers, "get", _minibatches),
        ([OffPolicyAlgorithm], "collect_rollouts", _collect_replay),
        ([OffPolicyAlgorithm], "_store_transition", _store_transition),
        ([OffPolicyAlgorithm], "save_replay_buffer", _save_replay_buffer),
        ([buffers.ReplayBuffer, buffers.DictReplayBuffer], "add", _add),
        ([buffers.ReplayBuffer, buffers.DictReplayBuffer], "sample", _sample),
        ([OnPolicyAlgorithm, OffPolicyAlgorithm], "dump_logs", _dump_logs),
        ([callbacks.EvalCallback], "_init_callback", _allow_ragged_results),
        ([VecNormalize], "reset", _over_adapter(_wrappers.reset_normalize)),
        ([VecNormalize], "step_wait", _over_adapter(_wrappers.step_normalize)),
        ([VecMonitor], "step_wait", _over_adapter(_wrappers.step_monitor)),
        ([VecFrameStack], "reset", _over_adapter(_wrappers.reset_frame_stack)),
        ([VecFrameStack], "step_wait", _over_adapter(_wrappers.step_frame_stack)),
    ]
    for kinds, name, wrapper in table:
        for kind in kinds:
            setattr(kind, name, _wrapped(getattr(kind, name), wrapper))
    for function in evaluators:
        _wrap_in_place(function, _evaluate_policy)


def _wrapped(stock: Stock, wrapper: Stock) -> Stock:
    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    return method


def _over_adapter(ours: Stock) -> Stock:
    return lambda stock, env: ours(stock, env, rows) if (rows := rows_of(env)) else stock(env)


def _wrap_in_place(function: Any, wrapper: Stock) -> None:
    """Change the function object itself, which scripts may have imported by name before us."""

    def forward(*args: Any, _wrapper: Stock, **kwargs: Any) -> Any:
        return _wrapper(*args, **kwargs)

    stock = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    stock.__kwdefaults__, stock.__annotations__ = function.__kwdefaults__, function.__annotations__
    function.__code__, function.__wrapped__ = forward.__code__, stock
    function.__kwdefaults__ = {"_wrapper": functools.partial(wrapper, stock)}


# Models and their buffers


class _Follower(callbacks.BaseCallback):
    """Passes on what the adapter knows of each step, before any other callback sees that step."""

    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._rows = rows

    def _on_training_start(self) -> None:
        model, rows = self.model, self._rows
        _buffers.forget_earlier_games(_buffer_of(model), rows.last_step)
        # A game's episodes are logged in the order of its rows, so a window of fewer episodes
        # than rows would always leave out the first agents.
        episodes: Any = model.ep_info_buffer
        if rows.width > 1 and episodes.maxlen is not None and episodes.maxlen < model.n_envs:
            model.ep_info_buffer = deque(episodes, maxlen=model.n_envs)
        self._log_unplayed()

    def _on_rollout_start(self) -> None:
        _rollouts.pop(_buffer_of(self.model), None)

    def _on_rollout_end(self) -> None:
        training.note_wrappers(self.model)  # one may have only just changed an observation

    def _on_step(self) -> bool:
        model: Any = self.model
        if self.n_calls == 1:  # only a step shows what a wrapper of the user's own does
            training.note_wrappers(model)
        step, buffer = self._rows.last_step, _buffer_of(model)
        if not step.is_plain and type(buffer) not in _known_buffers:
            raise VecEnvTypeError(
                f"Some rows hold padding, which a {type(buffer).__name__} would store as "
                "experience. If agents fall early or join late, make the env with "
                'finish="together". If they wait, or if crashed envs are restarted, use the '
                "model's default buffer."
            )
        if isinstance(model, OnPolicyAlgorithm):
            if buffer not in _rollouts:
                _rollouts[buffer] = _buffers.Rollout(buffer)
            _rollouts[buffer].add(step)
        if not step.is_plain and "lstm_states" in self.locals:
            _hold_lstm_states(model, self.locals["lstm_states"], ~step.chose)
        if teams := self._rows.teams:
            for team, info in zip(teams, self.locals.get("infos", ()), strict=False):
                if "episode" in info:
                    info["episode"]["team"] = team
        self._log_unplayed()
        return True

    def _log_unplayed(self) -> None:
        step, episodes = self._rows.last_step, self.model.ep_info_buffer
        if step.unplayed and episodes is not None and self._is_monitored:
            episodes.extend({"r": game.reward, "l": 0, "t": 0.0} for game in step.unplayed)
            self._rows.last_step = step._replace(unplayed=())  # the next `learn` may see it too

    @functools.cached_property
    def _is_monitored(self) -> bool:
        return _scores.is_monitored(self.training_env)


def _buffer_of(model: Any) -> Any:
    return model.rollout_buffer if isinstance(model, OnPolicyAlgorithm) else model.replay_buffer


def _hold_lstm_states(model: Any, new_states: Any, idle: Any) -> None:
    """Undo the step for idle rows, so that memory lasts through a wait and ends with a life."""
    rows = torch.as_tensor(idle, device=model.device)
    goes_on = torch.as_tensor(model._last_episode_starts[idle] == 0, device=model.device)
    for new_pair, old_pair in zip(new_states, model._last_lstm_states, strict=True):
        for new, old in zip(new_pair, old_pair, strict=True):
            new[:, rows] = old[:, rows] * goes_on[:, None]


def as_callback(callback: MaybeCallback) -> callbacks.BaseCallback:
    """Turn whatever SB3's `learn` takes as its `callback` into one callback object."""
    if isinstance(callback, list):
        return callbacks.CallbackList(callback)
    if isinstance(callback, callbacks.BaseCallback):
        return callback
    return callbacks.ConvertCallback(callback)


def _add_follower(stock: Stock, model: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
        vars(model).pop(layers.TRAINED_UNDER, None)
        if rows := rows_of(model.env):
            training.note_wrappers(model)
            callback = [_Follower(rows), as_callback(callback)]
        elif (buffer := getattr(model, "rollout_buffer", None)) in _rollouts:  # after `set_env`
            del _rollouts[buffer]
    return stock(model, callback, *args, **kwargs)


def _padded_rollout(buffer: Any) -> _buffers.Rollout | None:
    rollout = _rollouts.get(buffer)
    return None if rollout is None or rollout.is_plain else rollout


def _collect_rollout(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> Any:
    """SB3 trains after each rollout, so one with no real transition is followed by another."""
    while goes_on := stock(model, *args, **kwargs):
        if not (rollout := _padded_rollout(model.rollout_buffer)) or not rollout.is_empty:
            break
        model.rollout_buffer.generator_ready = True  # as after an update
        if model.num_timesteps >= model._total_timesteps:
            return False
    return goes_on


def _compute_advantages(stock: Stock, buffer: Any, last_values: Any, dones: Any) -> None:
    if rollout := _padded_rollout(buffer):
        rollout.compute_advantages(buffer, last_values.cpu().numpy().flatten(), dones)
    else:
        stock(buffer, last_values, dones)


def _minibatches(stock: Stock, buffer: Any, batch_size: int | None = None) -> Any:
    rollout = _padded_rollout(buffer)
    return rollout.minibatches(buffer, batch_size) if rollout else stock(buffer, batch_size)


def _collect_replay(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> Any:
    """SB3 trains after each rollout, so go on until the replay buffer has a real transition."""
    result = stock(model, *args, **kwargs)
    while result.continue_training and _buffers.has_only_padding(model.replay_buffer):
        if model.num_timesteps >= model._total_timesteps:
            return result._replace(continue_training=False)
        result = stock(model, *args, **kwargs)
    return result


def _store_transition(
    stock: Stock, model: Any, replay_buffer: Any, *args: Any, **kwargs: Any
) -> None:
    add = functools.partial(stock, model, replay_buffer, *args, **kwargs)
    if (rows := rows_of(model.env)) and not rows.last_step.is_plain:
        _buffers.store(replay_buffer, rows.last_step, add)
    else:
        add()


def _add(stock: Stock, buffer: Any, *args: Any, **kwargs: Any) -> None:
    stock(buffer, *args, **kwargs)
    if hasattr(buffer, _buffers.KEPT):
        _buffers.note_added(buffer)


def _save_replay_buffer(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> None:
    if hasattr(model.replay_buffer, _buffers.KEPT):
        model = copy.copy(model)
        model.replay_buffer = _buffers.without_padding(model.replay_buffer)
    stock(model, *args, **kwargs)


def _sample(stock: Stock, buffer: Any, batch_size: int, env: Any = None) -> Any:
    if hasattr(buffer, _buffers.KEPT):
        return _buffers.sample(buffer, batch_size, env)
    return stock(buffer, batch_size, env)


# Logs and scores


def _dump_logs(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> None:
    if (rows := rows_of(model.env)) and rows.teams:
        _scores.log_teams(model)
    stock(model, *args, **kwargs)


def _evaluate_policy(stock: Stock, /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(stock).bind(*args, **kwargs)
    if rows := rows_of(call.arguments["env"]):
        call.apply_defaults()
        return _scores.evaluate_policy(rows, **call.arguments)
    return stock(*args, **kwargs)


def _allow_ragged_results(stock: Stock, callback: Any) -> None:
    """Where some agents may never join, evaluations differ in their numbers of episodes."""
    if rows_of(callback.eval_env):
        for name in ("evaluations_results", "evaluations_length", "evaluations_successes"):
            setattr(callback, name, _scores.Ragged(getattr(callback, name)))
    stock(callback)
