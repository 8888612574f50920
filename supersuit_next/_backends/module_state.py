"""What an env's own code does with a variable of a module or class, as its bytecode shows.

Calls are followed by name alone, so more code counts as the env's than really runs.
"""

import dis
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from types import CodeType
from typing import Any

from supersuit_next._backends.survey import env_classes, function_in

_PLAY = ("__init__", "reset", "step", "observe", "state", "render", "close")
_CLASS = ("cls", "__class__")
_FILLERS = frozenset({"add", "append", "extend", "setdefault", "update"})


class EnvCode:
    """The functions, in these modules and in any env class, that building and playing can reach."""

    def __init__(self, modules: Iterable[str], factories: Iterable[Any]) -> None:
        kinds = env_classes()
        spaces = [vars(sys.modules[name]) for name in modules if name in sys.modules]
        kinds += [
            each for space in spaces for each in space.values() if issubclass(type(each), type)
        ]
        self._by_name: defaultdict[str, list[CodeType]] = defaultdict(list)
        for space in (*spaces, *map(vars, kinds)):
            for name, value in space.items():
                self._by_name[name] += _code_in(value)
        methods = [each for kind in env_classes() for each in vars(kind).values()]
        self._playing = self._reach([*factories], _PLAY)
        self._callable = self._reach([*factories, *methods], ())  # as `call` can run any method

    def reads(self, name: str) -> bool:
        """Whether the name occurs in it."""
        return any(name in code.co_names for code in self._callable)

    def fills(self, name: str) -> bool:
        """Whether it assigns to the variable or adds to it, as it would to a cache."""
        return any(True for _ in self._writes(name))

    def sets_to_true(self, name: str) -> bool:
        """Whether it has a line that sets the variable to True."""
        return any(
            op.opname == "LOAD_CONST" and op.argval is True and _line(op) == line
            for code, line in self._writes(name)
            for op in dis.get_instructions(code)
        )

    def _reach(self, functions: list[Any], names: Iterable[str]) -> set[CodeType]:
        todo = [code for each in functions for code in _code_in(each)]
        todo += [code for name in names for code in self._by_name[name]]
        reached: set[CodeType] = set()
        while todo:
            if (code := todo.pop()) not in reached:
                reached.add(code)
                todo += [each for each in code.co_consts if isinstance(each, CodeType)]
                todo += [each for name in code.co_names for each in self._by_name[name]]
        return reached

    def _writes(self, name: str) -> Iterator[tuple[CodeType, int | None]]:
        """The lines with `name = x`, `Holder.name = x`, `name[key] = x` or `name.append(x)`."""
        for code in (code for code in self._playing if name in code.co_names):
            starts = set()  # where the expressions that end in the name begin
            for before, op in pairwise(dis.get_instructions(code)):
                start = _line(op), op.positions and op.positions.col_offset
                is_shared = before.opname in ("LOAD_GLOBAL", "CALL") or before.argval in _CLASS
                is_stored = op.argval == name and (op.opname == "STORE_GLOBAL" or is_shared)
                adds = op.opname == "STORE_SUBSCR" or op.argval in _FILLERS
                if op.argval == name and op.opname.startswith("LOAD"):
                    starts.add(start)
                elif is_stored or (adds and start in starts):
                    yield code, _line(op)


def _line(op: dis.Instruction) -> int | None:
    return op.positions.lineno if op.positions else None


def _code_in(value: Any) -> Iterator[CodeType]:
    """The code of a function and of those that it wraps, or of the functions in a `partial`."""
    if issubclass(type(value), partial):
        for each in (value.func, *value.args):
            yield from _code_in(each)
    elif function := function_in(value):
        yield function.__code__
        yield from _code_in(vars(function).get("__wrapped__"))
