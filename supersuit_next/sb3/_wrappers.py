"""`VecNormalize`, `VecMonitor` and `VecFrameStack` over rows with padding.

The hook calls each function in place of a wrapper's `reset` or `step_wait`, which is `stock`.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from supersuit_next.sb3._steps import Rows, Step, Stock


def reset_normalize(stock: Stock, wrapper: Any, rows: Rows) -> Any:
    observations = wrapper.venv.reset()
    if rows.last_step.live.all():
        return _on_result(stock, wrapper, observations)
    _average_live_rows(wrapper, observations, rows.last_step)
    return _on_result(stock, wrapper, observations, training=False)


def step_normalize(stock: Stock, wrapper: Any, rows: Rows) -> Any:
    observations, rewards, dones, _ = result = wrapper.venv.step_wait()
    if (step := rows.last_step).is_plain:
        return _on_result(stock, wrapper, result)
    _average_live_rows(wrapper, observations, step)
    if wrapper.training:
        discounts = np.where(step.acted, wrapper.gamma, 1)
        wrapper.returns = wrapper.returns * discounts + np.where(step.played, rewards, 0)
        # A waiting agent's transition ends when it is about to act again.
        if (ended := step.played & (dones | step.live)).any():
            wrapper.ret_rms.update(wrapper.returns[ended])
    return _on_result(stock, wrapper, result, training=False)


def step_monitor(stock: Stock, wrapper: Any, rows: Rows) -> Any:
    observations, rewards, dones, infos = result = wrapper.venv.step_wait()
    if (step := rows.last_step).is_plain:
        return _on_result(stock, wrapper, result)
    wrapper.episode_lengths -= ~step.acted  # SB3 adds one to every row
    real = observations, np.where(step.earned, rewards, 0), dones & step.played, infos
    infos = _on_result(stock, wrapper, real)[3]
    wrapper.episode_returns[dones] = wrapper.episode_lengths[dones] = 0
    return observations, rewards, dones, infos


def reset_frame_stack(stock: Stock, wrapper: Any, rows: Rows) -> Any:
    observations = stock(wrapper)
    for frames in _frame_stacks(wrapper):
        frames[~rows.last_step.live] = 0
    return observations


def step_frame_stack(stock: Stock, wrapper: Any, rows: Rows) -> Any:
    before = list(_frame_stacks(wrapper))
    _, _, dones, _ = result = stock(wrapper)
    if not (step := rows.last_step).is_plain:
        keeps_frames = step.waits > dones
        for frames, earlier in zip(_frame_stacks(wrapper), before, strict=True):
            frames[~step.live] = 0
            frames[keeps_frames] = earlier[keeps_frames]
    return result


def _on_result(stock: Stock, wrapper: Any, result: Any, **attributes: Any) -> Any:
    """Run a wrapper's own `reset` or `step_wait`, as if the env inside it had returned `result`."""
    own = {name: vars(wrapper)[name] for name in ("venv", *attributes)}

    def give() -> Any:
        wrapper.venv = own["venv"]  # a subclass's other methods may use it
        return result

    vars(wrapper).update(attributes, venv=SimpleNamespace(reset=give, step_wait=give))
    try:
        return stock(wrapper)
    finally:
        vars(wrapper).update(own)


def _average_live_rows(wrapper: Any, observations: Any, step: Step) -> None:
    if wrapper.training and wrapper.norm_obs and (live := step.live).any():
        if isinstance(observations, dict):
            for key, statistics in wrapper.obs_rms.items():
                statistics.update(observations[key][live])
        else:
            wrapper.obs_rms.update(observations[live])


def _frame_stacks(wrapper: Any) -> Iterator[Any]:
    """SB3's array of stacked frames, or one for each key. A step puts a new array in its place."""
    stack = wrapper.stacked_obs
    parts = getattr(stack, "sub_stacked_observations", {"": stack})
    return (part.stacked_obs for part in parts.values())
