"""Telling a script's patch from what a module does by itself, by reading its source.

The source is never run.
"""

import ast
import contextlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import cache

from supersuit_next._backends.survey import Place, describe, is_code, is_near

_MUTATORS = frozenset({"add", "append", "clear", "extend", "pop", "remove", "setdefault", "update"})
_PURE_CALLS = frozenset({"array", "asarray", "dict", "float", "int", "list", "sqrt", "tuple"})


def is_state(place: Place, writers: Iterable[str]) -> bool:
    """Whether a function of its module, or of `writers`, may set it as a flag, count or cache."""
    holder = place.holder()
    for module in (place.module, *writers):
        if is_near(module, place.module):
            names = [name for name, value in vars(sys.modules[module]).items() if value is holder]
            names += ["", "cls", "__class__", place.owner or place.module.rpartition(".")[2]]
            if any((name, place.name) in _writes(module) for name in names):
                return True
    return False


def is_own_doing(place: Place, what: str, writers: Iterable[str]) -> bool:
    """Whether the source accounts for `what`, the description of the caller's value.

    It does if it says just that, or calls something whose result may differ by process, or makes it
    state that starts empty. Other state may well be a setting, which a script changed by a setter.
    """
    tree = _parse(place.module)
    owners = [each for each in tree.body if getattr(each, "name", None) == place.owner]
    values = list(_assigned(owners[-1] if owners else tree, place.name))
    starts_empty = not values and not is_code(what)
    for value in values:
        calls = [_last_name(each.func) for each in ast.walk(value) if isinstance(each, ast.Call)]
        if not is_code(what) and not _PURE_CALLS.issuperset(calls):
            return True
        with contextlib.suppress(ValueError, TypeError):
            if describe(first := ast.literal_eval(value)) == what:
                return True
            starts_empty |= not first
    return starts_empty and is_state(place, writers)


def _parse(module: str) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(sys.modules[module]))
    except (OSError, SyntaxError, TypeError):
        return ast.Module([], [])


def _assigned(scope: ast.AST, name: str) -> Iterator[ast.expr]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if node.value and name in (_last_name(n) for t in targets for n in ast.walk(t)):
                yield node.value
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from _assigned(node, name)


@cache
def _writes(module: str) -> set[tuple[str, str]]:
    """What its functions may write: the name of the holder, or "" if any, and the name in that."""
    found = set()
    functions = [each for each in ast.walk(_parse(module)) if isinstance(each, ast.FunctionDef)]
    for node in (node for function in functions for node in ast.walk(function)):
        match node:
            case ast.Global(names):
                found |= {("", name) for name in names}
            case ast.Attribute(holder, name, ast.Store()):
                found.add((_last_name(holder), name))
            case ast.Subscript(changed, _, ast.Store()):
                found.add(("", _last_name(changed)))
            case ast.Call(ast.Attribute(changed, method)) if method in _MUTATORS:
                found.add(("", _last_name(changed)))
    return found


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
