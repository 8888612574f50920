"""Giving a worker's modules the patches and settings that the caller's had.

The caller surveys its modules. When a worker has imported one of them, each name whose value
differs from the caller's is bound to the caller's value. The worker imports nothing in order to
compare, so it never loads a package that only the caller needs.
"""

import pickle
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from supersuit_next._backends.module_state import EnvCode
from supersuit_next._backends.survey import (
    Entry,
    Survey,
    function_in,
    held_by,
    kind_in,
    names_in,
    surveyed_modules,
)
from supersuit_next._core import pickling
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.rebuilding import SCALARS

_ABSENT: Any = object()


def export_patches() -> dict[str, bytes]:
    """The survey of each module, for `Patches`."""
    known: dict[Any, tuple[Entry, Any]] = {}
    return {
        name: pickle.dumps(Survey(module, known).entries(module))
        for name, module in surveyed_modules().items()
    }


class _Place(NamedTuple):
    """A name in a module, class, object or dict of the worker, and what its import put there."""

    survey: Survey
    path: str
    holder: Any
    name: Any
    imported: Any

    def get(self) -> Any:
        space = self.holder if type(self.holder) is dict else vars(self.holder)
        return space.get(self.name, _ABSENT)

    def set(self, value: Any) -> None:
        if isinstance(self.holder, type) and value is _ABSENT:
            delattr(self.holder, self.name)
        elif isinstance(self.holder, type):
            setattr(self.holder, self.name, value)
        else:
            space = self.holder if type(self.holder) is dict else vars(self.holder)
            space[self.name] = value
            if value is _ABSENT:
                del space[self.name]

    def digest(self) -> str:
        return self.survey.digest(self.get())


class Patches:
    """In a worker: patches the modules that it has imported, and each that it imports later."""

    def __init__(self, exported: dict[str, bytes]) -> None:
        self._waiting = exported
        self._modules: list[str] = []  # those that have been compared
        self._factories: Sequence[Any] | None = None
        self._importing = 0  # how many imports of surveyed modules are under way
        self._loaded: dict[int, Any] = {}  # our value for each of the caller's, by its id there
        self._patched: list[tuple[_Place, Entry]] = []
        self._flags: list[_Place] = []  # variables that are True only in the caller
        # Each change that could not be sent: its place, the digest of what is there, and why.
        self._lost: list[tuple[_Place, str, str]] = []
        sys.meta_path.insert(0, self)
        self._patch_new_modules()

    def build(self, factories: Sequence[Any], build: Callable[[], Any]) -> Any:
        """Call `build`, which calls the factories.

        A factory may make a patch itself. If the caller had run it, the worker has that patch
        already, and would now have it twice. The patch is then removed and the envs built again.
        """
        is_first, self._factories = self._factories is None, factories
        self._raise_flags()
        result = build()
        undone = False
        for place, entry in self._patched if is_first else ():
            beneath = _beneath_a_repeat(self._loaded[entry.identity], place.get())
            if beneath is not None:
                place.set(beneath)
                undone = True
        if not undone:
            return result
        for place in self._flags:
            place.set(place.imported)
        return build()

    def check(self) -> None:
        """Raise if the envs lack something that the caller has, and that could not be sent."""
        if not self._lost:
            return
        code = EnvCode(self._modules, self._factories or ())
        self._lost = [
            (place, digest, why)
            for place, digest, why in self._lost
            if place.digest() == digest  # or else the factory has seen to it
            if function_in(place.imported) or _is_setting(place, code)
        ]
        if self._lost:
            place, _, why = self._lost[0]
            raise VecEnvTypeError(
                f"Your process has changed {place.path}, and that cannot reach the workers, since "
                f"{why}. Make that change inside the factory, or do without workers."
            )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """For `sys.meta_path`: have a surveyed module imported through `run_import`."""
        for finder in sys.meta_path if name in self._waiting else ():
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None

    def run_import(self, run: Callable[[], object]) -> None:
        """Run a module's code. Patches wait until no module is left half imported."""
        before = [] if self._importing else [place.digest() for place, _ in self._patched]
        self._importing += 1
        try:
            run()
        finally:
            self._importing -= 1
        if not self._importing:
            # A module may patch another as it is imported. The caller's value has that already.
            for digest, (place, entry) in zip(before, self._patched, strict=False):
                if place.digest() != digest and isinstance(entry.pickled, bytes):
                    self._loaded[entry.identity] = pickling.loads(entry.pickled)
                    place.set(self._loaded[entry.identity])
            self._patch_new_modules()

    def _patch_new_modules(self) -> None:
        self._importing += 1  # since loading a value may import more
        try:
            while name := next(filter(sys.modules.__contains__, self._waiting), None):
                entries, module = pickle.loads(self._waiting.pop(name)), sys.modules[name]
                self._modules.append(name)
                self._patch(Survey(module, {}), name, module, entries)
        finally:
            self._importing -= 1
        self._raise_flags()

    def _patch(self, survey: Survey, path: str, holder: Any, entries: dict[Any, Entry]) -> None:
        own = names_in(holder)
        for name, entry in entries.items():
            place = _Place(survey, f"{path}.{name}", holder, name, own.get(name, _ABSENT))
            old, digest = place.imported, place.digest()
            if digest == entry.digest and entry.identity not in self._loaded:
                self._loaded[entry.identity] = old
            is_same_kind = kind_in(digest) == kind_in(entry.digest)
            if entry.parts is not None and is_same_kind:
                self._patch(survey, place.path, old, entry.parts)
            elif digest == entry.digest:
                continue
            elif entry.pickled is None:
                if is_same_kind and isinstance(entry.defaults, bytes):
                    function: Any = function_in(old)
                    function.__defaults__, function.__kwdefaults__ = pickling.loads(entry.defaults)
            elif is_same_kind and function_in(old) and isinstance(entry.pickled, str):
                continue  # it is the same function, and a cache in it cannot be sent
            elif entry.digest == "True" and (old is False or old is None or old is _ABSENT):
                self._flags.append(place)
            else:
                self._bind(place, entry)
        for name in own.keys() - entries.keys():  # what the caller has deleted
            is_method = isinstance(holder, type) and function_in(own[name])
            if is_method or (type(holder) is dict and type(name) is str):
                _Place(survey, path, holder, name, own[name]).set(_ABSENT)

    def _bind(self, place: _Place, entry: Entry) -> None:
        why = entry.pickled
        if isinstance(why, bytes):
            try:
                if entry.identity not in self._loaded:
                    self._loaded[entry.identity] = pickling.loads(why)
                place.set(self._loaded[entry.identity])
                self._patched.append((place, entry))
                return
            except Exception as error:
                why = f"it cannot be unpickled there: {error!r}"
        self._lost.append((place, place.digest(), str(why)))

    def _raise_flags(self) -> None:
        """Set those flags that are settings.

        One that the env's own code sets to True notes that something has been done in this
        process, such as starting a library. The worker still has to do that.
        """
        if self._flags and self._factories is not None:
            code = EnvCode(self._modules, self._factories)
            for place in [each for each in self._flags if not code.sets_to_true(each.name)]:
                place.set(True)
                self._flags = [each for each in self._flags if each is not place]


def _beneath_a_repeat(sent: Any, now: Any) -> Any:
    """If `now` is the patch `sent` made once more, the function that `sent` wraps. Else None."""
    old, new = function_in(sent), function_in(now)
    if old is None or new is None or old is new or old.__code__ != new.__code__:
        return None
    beneath = None
    for first, second in zip(held_by(old), held_by(new), strict=True):
        if issubclass(type(first), SCALARS) and first != second:
            return None  # another patch from the same helper
        if getattr(function_in(second), "__code__", None) == old.__code__:
            beneath = first
    # The caller may have run the factory several times.
    deeper = _beneath_a_repeat(beneath, old)
    return beneath if deeper is None else deeper


def _is_setting(place: _Place, code: EnvCode) -> bool:
    """Whether the env uses the variable, and does not fill it by itself, as it does a cache."""
    old = place.imported
    is_empty = old is None or old is _ABSENT or (isinstance(old, dict | list | set) and not old)
    names = place.path.split(".")[-2:] if type(place.holder) is dict else [place.name]
    return any(map(code.reads, names)) and not (is_empty and any(map(code.fills, names)))


class _Loader:
    """Stands in for a module's loader, until the module's code is run."""

    def __init__(self, loader: Any, patches: Patches) -> None:
        self._loader, self._patches = loader, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._patches.run_import(lambda: self._loader.exec_module(module))
