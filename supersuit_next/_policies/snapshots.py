"""Copying a model, so that its later learning leaves the copy as it was."""

import copy
import io
import pickle
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import gymnasium

from supersuit_next._core.copying import IMMUTABLE
from supersuit_next._policies.networks import is_algorithm, is_instance

_PLAIN = IMMUTABLE | {dict, list, tuple, set, frozenset}
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType)
_ONLY_FOR_LEARNING = ("env", "_vec_normalize_env", "replay_buffer", "rollout_buffer", "_logger")


def snapshot_of(policy: Any) -> Any:
    """A deep copy of a model or a torch module. A function is returned as it is.

    The copy of an SB3 algorithm has no env and no buffer. Any other model shares its envs with its
    copy, and whatever cannot be copied, such as a lock.
    """
    if not (hasattr(policy, "predict") or is_instance(policy, "torch.nn", "Module")):
        return policy
    # Unlike `deepcopy`, a pickler lets us decide by type what becomes of each part.
    file = io.BytesIO()
    (pickler := _Copier(file)).dump(policy)
    file.seek(0)
    return _Loader(file, pickler.set_aside).load()


class _Copier(pickle.Pickler):
    """Pickles a model for this process alone. Parts that it sets aside go in as they are."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.set_aside: list[Any] = []
        self._copies: dict[int, Any] = {}

    def persistent_id(self, part: Any) -> int | None:
        if type(part) in _PLAIN or is_algorithm(part):
            return None
        if is_instance(part, "torch", "Tensor") and not part.is_leaf:
            part = part.detach().clone()  # left from the last forward pass, and `deepcopy` refuses
        elif hasattr(type(part), "__deepcopy__") and not _is_env(part):
            part = copy.deepcopy(part, self._copies)
        elif not (isinstance(part, _CODE) or _is_env(part) or _is_handle(part)):
            return None
        self.set_aside.append(part)
        return len(self.set_aside) - 1

    def reducer_override(self, part: Any) -> Any:
        if not is_algorithm(part):
            return NotImplemented
        attributes = {k: None if k in _ONLY_FOR_LEARNING else v for k, v in vars(part).items()}
        return object.__new__, (type(part),), attributes


class _Loader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, set_aside: list[Any]) -> None:
        super().__init__(file)
        self._set_aside = set_aside

    def persistent_load(self, place: int) -> Any:
        return self._set_aside[place]


def _is_env(part: Any) -> bool:
    sb3 = "stable_baselines3.common.vec_env"
    if is_instance(part, sb3, "VecEnv"):
        return not is_instance(part, sb3, "VecNormalize")  # that one pickles only its statistics
    return isinstance(part, gymnasium.Env | gymnasium.vector.VectorEnv)


def _is_handle(part: Any) -> bool:
    try:
        part.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except (TypeError, pickle.PicklingError):
        return True
    return False
