"""What callbacks remember, and the settings of the model that they change.

Only an attribute that has changed since training began is loaded. Any other is a setting, such as
`eval_freq`, which is left as the script now makes it.
"""

import operator
import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.utils import FloatSchedule

from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.stacks import vector_layers
from supersuit_next._core.states import State, keeps_state
from supersuit_next._resume.envelope import fingerprint, is_plain
from supersuit_next._resume.state_dict import Resumable, SavedStack
from supersuit_next.sb3._adapter import SB3VecEnv
from supersuit_next.sb3._checkpoints import wrappers_and_env
from supersuit_next.sb3._progress import Weights, as_arrays, as_tensors

_MODEL = "the model"  # its stored name
_SCHEDULES = ("lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule")
_SET_BY_SB3 = ("model", "locals", "globals", "parent")
_TORCH = torch.nn.Module | torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler


class CallbackState:
    """Saves and loads the callbacks of a model. Make it just after `on_training_start`.

    A callback is known by its class, and by its place among those of that class. So a later run
    may add or drop one.
    """

    def __init__(self, model: BaseAlgorithm, callbacks: list[BaseCallback]) -> None:
        self._model, self._callbacks = model, callbacks
        self._first_schedules = {name: vars(model).get(name) for name in _SCHEDULES}
        self._first_items = {key: _items_in(holder) for key, holder in self._holders()}
        self._unchanged = {  # for each holder, the fingerprints of the values that it began with
            key: {name: fingerprint(value) for name, value in self._attributes(holder).items()}
            for key, holder in self._holders()
        }

    @property
    def has_set_state(self) -> bool:
        """Whether any callback has `get_state` and `set_state`, and so may restore anything."""
        return any(isinstance(x, BaseCallback) and keeps_state(x) for _, x in self._holders())

    def save(self) -> State:
        """Plain data, which need not be copies, or an error if a load would miss a change."""
        saved = {}
        for key, holder in self._holders():
            attributes, first = self._attributes(holder), self._unchanged.get(key, {})
            changed = [name for name, x in attributes.items() if fingerprint(x) != first.get(name)]
            has_own = holder is not self._model and keeps_state(holder)
            # A callback's `set_state` may restore the model, or an object that the callback has.
            if not has_own and (isinstance(holder, BaseCallback) or not self.has_set_state):
                self._require_whole(key, holder, attributes)
            own = {"get_state": as_arrays(holder.get_state())} if has_own else {}
            saved[key] = {"attributes": attributes, "changed": changed, "own": own}
        return saved

    def updated(self, saved: State) -> State:
        """What an earlier `save` gave, with the model's attributes as they are now."""
        changed = saved[_MODEL]["changed"]
        self._first_schedules |= {name: None for name in _SCHEDULES if name in changed}
        now = self._attributes(self._model)
        model = {"attributes": now, "changed": [name for name in changed if name in now]}
        return saved | {_MODEL: saved[_MODEL] | model}

    def load(self, saved: State) -> None:
        """Take what `save` gave."""
        # The very callbacks that ran on past the save, as in a notebook, go back to it in full.
        are_ahead = any(
            isinstance(holder, BaseCallback)
            and key in saved
            and holder.n_calls > saved[key]["attributes"]["n_calls"][1]
            for key, holder in self._holders()
        )
        for key, holder in self._holders():
            if key not in saved:
                continue
            attributes, changed = saved[key]["attributes"], saved[key]["changed"]
            if saved[key]["own"] and keeps_state(holder):
                holder.set_state(as_tensors(saved[key]["own"]["get_state"]))
            goes_back = are_ahead and holder is not self._model
            for name in self._attributes(holder).keys() - attributes.keys() if goes_back else ():
                if hasattr(type(holder), name):  # at the save, it still had its class's value
                    del vars(holder)[name]
            for name in attributes if goes_back else changed:
                _load_attribute(holder, name, *attributes[name])
            for name in changed:
                self._unchanged.get(key, {}).pop(name, None)
        self._first_items = {key: _items_in(holder) for key, holder in self._holders()}

    def _require_whole(self, key: str, holder: Any, attributes: State) -> None:
        """Raise if a schedule has been replaced, or a collection has changed, but is not saved."""
        if holder is self._model:
            changed = [*self._new_schedules()]
        else:
            first, now = self._first_items.get(key, {}), _items_in(holder)
            changed = [name for name in now if name in first and not _same(first[name], now[name])]
        for name in changed:
            if name not in attributes:
                raise VecEnvTypeError(
                    f"Cannot save {type(holder).__name__}'s {name!r}, which has changed during "
                    "training and is not plain data. Give the callback get_state() and a "
                    "set_state(state) that brings it back. If it need not come back, get_state "
                    "may return None."
                )

    def _new_schedules(self) -> State:
        """The model's schedules that have been replaced since training began."""
        own, first = vars(self._model), self._first_schedules
        return {k: own[k] for k in first if callable(own.get(k)) and own[k] is not first[k]}

    def _holders(self) -> Iterator[tuple[str, Any]]:
        """The model, the callbacks and the user's objects in them, each with its stored name."""
        yield _MODEL, self._model
        counts = Counter[str]()
        for holder in _holders_in(self._callbacks, "", {id(self._model)}):
            counts[name := type(holder).__name__] += 1
            yield f"{name} {counts[name]}", holder

    def _attributes(self, holder: Any) -> dict[str, tuple[str, Any]]:
        """The kind and the plain form of each attribute that can be saved."""
        own = _variables(holder)
        if holder is not self._model:
            return {name: form for name, value in own.items() if (form := self._form(value))}
        # The rest of the model is in the checkpoint anyway.
        forms = {k: ("data", x) for k, x in own.items() if _is_number(x)}
        for name, schedule in self._new_schedules().items():
            if len(values := {float(schedule(left / 100)) for left in range(1, 101)}) == 1:
                forms[name] = "constant schedule", values.pop()
        return forms

    def _form(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, np.random.Generator):
            return "generator", value.bit_generator.state
        if isinstance(value, np.random.RandomState):
            return "RandomState", value.get_state()
        if type(value) is random.Random:
            return "Random", value.getstate()
        if isinstance(value, _TORCH):
            return "state_dict", as_arrays(value.state_dict())
        if isinstance(value, BaseAlgorithm):
            return None if value is self._model else ("weights", Weights(value).save())
        if (engine := _engine_of(value)) is not None:
            # An env for evaluation is reset before each use, so its seeds decide its games.
            return (
                None if engine is _engine_of(self._model.env) else ("seeds", engine.episodes.save())
            )
        return ("data", data) if is_plain(data := as_arrays(value)) else None


def saved_seed(saved: State) -> Any:
    """The model's `seed` in what `CallbackState.save` gave, or None."""
    _, seed = saved[_MODEL]["attributes"].get("seed", ("data", None))
    return seed


def _load_attribute(holder: Any, name: str, kind: str, saved: Any) -> None:
    """Give an attribute what `CallbackState._form` took from it."""
    here = vars(holder).get(name)
    if kind == "data":
        vars(holder)[name] = _refilled(here, as_tensors(saved))
    elif kind == "constant schedule":
        vars(holder)[name] = FloatSchedule(saved)
    elif here is None:  # the callback makes it on first use
        if keeps_state(holder):  # and its `set_state` has chosen to leave it out
            return
        raise VecEnvValueError(
            f"The checkpoint has the state of {type(holder).__name__}'s {name!r}, which does not "
            "exist yet. Make it in _on_training_start, or give the callback get_state() and "
            "set_state(state)."
        )
    elif kind == "generator":
        here.bit_generator.state = saved
    elif kind == "RandomState":
        here.set_state(saved)
    elif kind == "Random":
        here.setstate(saved)
    elif kind == "state_dict":
        here.load_state_dict(as_tensors(saved))
    elif kind == "weights":
        Weights(here).load(saved)
    elif (engine := _engine_of(here)) and len(engine.episodes.roots) == len(saved["roots"]):
        engine.episodes.load(saved)
        if (
            isinstance(adapter := wrappers_and_env(here)[1], SB3VecEnv)
            and max(saved["numbers"]) >= 0
        ):
            vars(adapter)["_seed"] = None  # its first reset has used that up


def _refilled(here: Any, saved: Any) -> Any:
    """The saved value. It goes into the present container, which the script may hold too."""
    if isinstance(here, dict) and isinstance(saved, dict):
        is_default = isinstance(here, defaultdict)
        items = {k: _refilled(here[k] if is_default else here.get(k), x) for k, x in saved.items()}
        here.clear()
        for key, value in items.items():
            here[key] = value
    elif isinstance(here, list | deque) and isinstance(saved, list | deque):
        values = [*map(_refilled, here, saved)] if len(here) == len(saved) else saved
        here.clear()
        here.extend(values)
    elif isinstance(here, torch.Tensor) and isinstance(saved, torch.Tensor):
        here.data = saved.to(here.device)
    else:
        return saved
    return here


def _holders_in(value: Any, package: str, seen: set[int]) -> Iterator[Any]:
    """The callbacks within a value, and the objects that come from the same package as theirs."""
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _holders_in(each, package, seen)
        return
    own_package = _package_of(value)
    is_users = own_package == package and not package.startswith(("stable_baselines3", "sb3_"))
    is_object = hasattr(value, "__dict__") and not isinstance(value, Enum | BaseAlgorithm | _TORCH)
    if (isinstance(value, BaseCallback) or (is_users and is_object)) and id(value) not in seen:
        seen.add(id(value))
        yield value
        yield from _holders_in(_variables(value), own_package, seen)
        if isinstance(value, ConvertCallback):  # of an object that can be called, or its method
            owner = getattr(value.callback, "__self__", value.callback)
            yield from _holders_in(owner, _package_of(owner), seen)


def _package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _variables(holder: Any) -> State:
    return {name: value for name, value in vars(holder).items() if name not in _SET_BY_SB3}


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int, float) or isinstance(value, np.number)


def _items_in(holder: Any) -> dict[str, list[Any]]:
    """What each of its lists, dicts and other collections holds now."""
    return {
        name: [*(value.values() if isinstance(value, dict) else value)]
        for name, value in _variables(holder).items()
        if isinstance(value, list | tuple | dict | set | deque)
    }


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _engine_of(value: Any) -> Any:
    """The engine of a vector env of this library, under any wrappers. Else None."""
    _, env = wrappers_and_env(value)
    *_, base = vector_layers(env.vector_env if isinstance(env, SB3VecEnv) else env)
    return SavedStack(base).engine if isinstance(base, Resumable) else None
