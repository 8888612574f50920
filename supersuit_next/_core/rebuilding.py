"""Copying an env that uses EzPickle, with all that has been done to it since it was built.

EzPickle copies an env by running its constructor again, which loses every later edit. We run the
constructor too, and then give the new instance the original's attributes, by value. The new
instance keeps only these parts of its own:

- what cannot be pickled, such as a font, an emulator or a Box2D world. We call those parts native.
- its random generators, so that clones that get no seed do not all play the same game.
- a label or port that tells it from other instances, as sumo-rl's does.

An object that holds a native part is updated in place, since native code may refer back to it.
"""

import copy
import gc
import random
import re
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.utils import EzPickle

Path: TypeAlias = tuple[Hashable, ...]  # the attribute names, keys and indices that lead to a part
Reduced: TypeAlias = tuple[Any, ...]  # what a `__reduce__` returns

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
GLOBAL_GENERATORS = (vars(random)["_inst"], vars(np.random.mtrand)["_rand"])
SCALARS = (type(None), int, float, complex, str, bytes, np.generic)

# Envs make these libraries' objects in `reset` and `render`, so a clone can start without them.
_MADE_BY_PLAY = frozenset({"pygame", "Box2D"})
_LABEL = re.compile(
    r"(.*_)?(label|port|uuid|pid|handle|ptr|pointer|te?mp_?dir|(env|instance|worker|client)_id)"
)
_LOWEST_ADDRESS = 1 << 16
_ABSENT: Any = object()
_differs_by_instance: dict[tuple[type, Path], bool] = {}


def is_standard(kind: type) -> bool:
    """Whether the class is the standard library's."""
    return _package(kind) in sys.stdlib_module_names


def is_plain_object(value: Any) -> bool:
    """Whether its `__dict__` is all that there is to it."""
    kind: Any = type(value)
    if kind in (SimpleNamespace, Namespace):
        return True
    methods = ("__new__", "__reduce_ex__", "__reduce__", "__getstate__")
    return (
        bool(kind.__dictoffset__)
        and not is_standard(kind)
        and all(getattr(kind, name) is getattr(object, name) for name in methods)
        and "this" not in vars(value)  # where SWIG keeps the C++ object
    )


def is_rebuilt(value: Any) -> bool:
    """Whether an ordinary pickle of it would hold only its constructor's arguments."""
    kind: Any = type(value)
    usual = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    return issubclass(kind, EzPickle) and usual and "_ezpickle_args" in vars(value)


def rebuilt_in(value: Any) -> list[Any]:
    """The envs anywhere inside `value` for which `is_rebuilt` holds, without those inside them."""
    found, todo, seen = [], [value], set()
    while todo:
        part = todo.pop()
        is_code = issubclass(type(part), (type, ModuleType, FunctionType))
        if gc.is_tracked(part) and not is_code and id(part) not in seen:
            seen.add(id(part))
            if is_rebuilt(part):
                found.append(part)
            else:
                todo += gc.get_referents(part)
    return found


def construct(kind: Any, state: dict[str, Any]) -> Any:
    """A new instance, from what EzPickle's `__getstate__` gave."""
    if kind.__setstate__ is EzPickle.__setstate__:
        # That would move the attributes to another object, to which nothing inside them refers.
        return kind(*state["_ezpickle_args"], **state["_ezpickle_kwargs"])
    env = kind.__new__(kind)
    env.__setstate__(state)
    return env


class _Native(NamedTuple):
    """Stands for an attribute that holds only native parts."""

    description: str  # which the new instance's attribute must share
    made_by_play: bool  # if so, the new instance need not have it


class Contents:
    """All that an env holds, and how each part gets into a new instance.

    Args:
        env: The original.
        can_pickle: Tells whether a part can be pickled, leaving out the objects with some ids.
        with_game: Whether the copy must be able to go on with the game that is under way.

    Attributes:
        parts: Everything that was found in the env, by id.
    """

    def __init__(
        self, env: Any, can_pickle: Callable[[Any, Collection[int]], bool], *, with_game: bool
    ) -> None:
        self._env, self._with_game = env, with_game
        self.parts: dict[int, Any] = {}
        self._paths: dict[int, Path] = {}
        self._owners: defaultdict[int, list[int]] = defaultdict(list)
        leaves = self._explore()
        others = {*self.parts}
        self._native = {id(leaf) for leaf in leaves if _is_native(leaf, can_pickle, others)}
        self._holders = {id(env)}  # the env, and all that leads from it to a native part
        todo = [*self._native]
        while todo:
            found = set(self._owners[todo.pop()]) - self._holders
            self._holders |= found
            todo += found
        self._refuse_what_would_be_wrong()

    def special_parts(self) -> dict[int, Reduced]:
        """How to pickle each part that does not simply go by value, by its id."""
        env, special = self._env, dict[int, Reduced]()
        for key, part in self.parts.items():
            path = self._paths[key]
            if key in self._native:
                special[key] = _native_part, (env, path, _describe(part))
            elif key in self._holders and is_plain_object(part):
                special[key] = _holder, (env, path, type(part))
            elif type(part) in GENERATORS and part not in GLOBAL_GENERATORS and not self._with_game:
                special[key] = _generator, (env, path, copy.deepcopy(part))
            elif type(part) is np.ndarray and _is_view(part):
                offset = part.ctypes.data - part.base.ctypes.data  # type: ignore[union-attr]
                special[key] = np.ndarray, (part.shape, part.dtype, part.base, offset, part.strides)
        return special

    def state(self) -> tuple[Any, ...]:
        """What `restore` needs. It must be pickled as `special_parts` says."""
        updates, labels = [], {}
        # A viewer is left out whole, so nothing inside it is looked for in the new instance.
        for key, part in self.parts.items():
            if part is self._env or is_plain_object(part):
                path, attributes = self._paths[key], vars(part)
                if key in self._holders and not any(map(_is_viewer, path)):
                    marked = {name: self._mark(name, value) for name, value in attributes.items()}
                    updates.append((part, marked))
                for name, value in attributes.items():
                    if type(value) in (str, int) and _LABEL.fullmatch(name):
                        labels[*path, name] = value
        return updates, {} if self._with_game else labels

    def _explore(self) -> list[Any]:
        """Note each part with a path to it, and return those that we cannot look into."""
        leaves = []
        # Items come before attributes, because `self.players[1]` is the same player in every
        # instance, and `self.current_player` is not.
        todo: deque[tuple[Path, Any]] = deque([((), self._env)])
        while todo:
            path, part = todo.popleft()
            if id(part) in self.parts:
                continue
            self.parts[id(part)], self._paths[id(part)] = part, path
            if (inside := _inside(part) if path else vars(part)) is None:
                leaves.append(part)
            for key, child in (inside or {}).items():
                if not issubclass(type(child), SCALARS):
                    self._owners[id(child)].append(id(part))
                    first = _is_container(part) or _is_container(child)
                    place = key if issubclass(type(key), SCALARS) else None
                    (todo.appendleft if first else todo.append)(((*path, place), child))
        return leaves

    def _mark(self, name: str, value: Any) -> Any:
        """The attribute's value, or a `_Native` if it holds nothing that can be copied."""
        if _is_viewer(name) and (id(value) in self._holders or id(value) in self._native):
            return _Native(_describe(value), made_by_play=True)
        items = (_inside(value) or {}).values() if _is_container(value) else [value]
        if items and all(id(item) in self._native for item in items):
            return _Native(_describe(value), all(map(_is_made_by_play, items)))
        return value

    def _refuse_what_would_be_wrong(self) -> None:
        in_use = [key for key in self._native if not any(map(_is_viewer, self._paths[key]))]
        for key in in_use if self._with_game else ():
            if _package(type(part := self.parts[key])) != "pygame":
                raise TypeError(f"its game may be in {_name(self._paths[key], _describe(part))}")
        # MuJoCo's model and data go by value, and a view of them cannot follow them.
        if any(_package(type(part)) == "mujoco" for part in self.parts.values()):
            for key, part in self.parts.items():
                memory = part
                while type(memory) is np.ndarray:
                    memory = memory.base
                is_view = memory is not part and type(memory).__name__ == "PyCapsule"
                if is_view or (key in in_use and _package(type(part)) == "mujoco"):
                    raise TypeError(f"{_name(self._paths[key], 'view')} points into MuJoCo's data")


def restore(env: Any, state: tuple[Any, ...]) -> None:
    """Give a new instance what `Contents.state` took from the original."""
    updates, labels = state
    own_labels = _own_labels(env, labels)
    for holder, attributes in updates:
        own = dict(vars(holder))
        vars(holder).clear()
        for name, value in attributes.items():
            if type(value) is _Native:
                if not value.made_by_play and _describe(own.get(name)) != value.description:
                    raise _not_in_a_new_instance((name,), value.description)
                value = own.get(name, _ABSENT)
            elif name in ("closed", "_closed") or (
                value is None and _is_made_by_play(own.get(name))
            ):
                value = own.get(name, value)  # the clone of a closed env is open
            if value is not _ABSENT:
                vars(holder)[name] = value
    for path, label in own_labels.items():
        vars(_find(env, path[:-1]))[path[-1]] = label


def _own_labels(env: Any, originals: dict[Path, Any]) -> dict[Path, Any]:
    """The new instance's values for those of the labels that differ in every instance."""
    kind, own = type(env), {path: _find(env, path) for path in originals}
    own = {path: label for path, label in own.items() if type(label) is type(originals[path])}
    own = {path: label for path, label in own.items() if label != originals[path]}
    if any((kind, path) not in _differs_by_instance for path in own):
        # Only another new instance can tell such a label from one that the user has changed.
        another = construct(kind, env.__getstate__())
        for path, label in own.items():
            _differs_by_instance[kind, path] = _find(another, path) != label
        with suppress(Exception):
            another.close()
    return {path: label for path, label in own.items() if _differs_by_instance[kind, path]}


def _native_part(env: Any, path: Path, description: str) -> Any:
    if _describe(part := _find(env, path)) != description:
        raise _not_in_a_new_instance(path, description)
    return part


def _holder(env: Any, path: Path, kind: Any) -> Any:
    return part if type(part := _find(env, path)) is kind else kind.__new__(kind)


def _generator(env: Any, path: Path, original: Any) -> Any:
    if type(part := _find(env, path)) is type(original):
        return part
    # Gymnasium's envs and spaces make theirs only when it is first used.
    return np.random.default_rng() if path[-1] == "_np_random" else original


def _find(env: Any, path: Path) -> Any:
    part = vars(env)
    for key in path:
        part = (_inside(part) or {}).get(key, _ABSENT)
    return part if path else env


def _inside(part: Any) -> Mapping[Any, Any] | None:
    """What a container or plain object holds, by key, index or name. None for anything else."""
    if issubclass(type(part), dict):
        keys = [key for key in part if not issubclass(type(key), SCALARS)]
        return {**part, **{object(): key for key in keys}} if keys else part
    if issubclass(type(part), set | frozenset):
        return {object(): item for item in part}
    if _is_container(part):
        return dict(enumerate(part))
    return vars(part) if is_plain_object(part) and not _owns_a_pointer(part) else None


def _is_container(part: Any) -> bool:
    return issubclass(type(part), (dict, list, tuple, deque, set, frozenset))


def _owns_a_pointer(part: Any) -> bool:
    """Whether it keeps an address in an int, as ALE does. A copy would free that a second time."""
    numbers = (value for value in vars(part).values() if type(value) is int)
    return hasattr(type(part), "__del__") and any(each >= _LOWEST_ADDRESS for each in numbers)


def _is_native(
    leaf: Any, can_pickle: Callable[[Any, Collection[int]], bool], others: Collection[int]
) -> bool:
    kind = type(leaf)
    if is_rebuilt(leaf) or issubclass(kind, (np.ndarray, type, *GENERATORS)):
        return False
    is_resource = is_standard(kind) and hasattr(kind, "__exit__")  # such as an open file
    return is_resource or is_plain_object(leaf) or not can_pickle(leaf, others)


def _is_view(array: Any) -> bool:
    """Whether it shares its memory with another array, as its copy must."""
    base = array.base
    is_simple = type(base) is np.ndarray and base.flags.c_contiguous and base.flags.writeable
    return is_simple and array.size > 0 and not base.dtype.hasobject


def _is_viewer(name: Hashable) -> bool:
    """Whether it is a usual name for what `render` makes to draw with."""
    return name in ("viewer", "_viewer", "_viewers", "renderer", "_renderer")


def _is_made_by_play(part: Any) -> bool:
    return any(_package(kind) in _MADE_BY_PLAY for kind in type(part).__mro__)


def _package(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def _describe(part: Any) -> str:
    """Enough about a native part to tell whether another instance has its like."""
    if _is_container(part):
        return f"{type(part).__name__} of {len(part)}"
    return (part if type(part) is FunctionType else type(part)).__qualname__


def _name(path: Path, description: str) -> str:
    return f"its {'.'.join(map(str, path))} ({description})"


def _not_in_a_new_instance(path: Path, description: str) -> TypeError:
    return TypeError(
        f"{_name(path, description)} cannot be pickled, and its constructor does not make one"
    )
