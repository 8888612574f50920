"""Spotting `[lambda: make(i) for i in range(n)]`, in which every factory sees the last `i`.

Factories that share a config look just the same from outside. The difference is in the code that
made them: there, the shared variable is assigned inside the loop that creates the factories.
"""

import contextlib
import dis
import inspect
import linecache
from collections.abc import Iterator, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import Any

_STORES = ("STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")


def shared_loop_variable(factories: Sequence[Any]) -> str | None:
    """The name of a loop variable that distinct factories share, if there is one."""
    first_by_code: dict[int, FunctionType | None] = {}
    for factory in factories:
        function = factory.func if isinstance(factory, partial) else factory
        if not isinstance(function, FunctionType):
            continue
        code = function.__code__
        first = first_by_code.setdefault(id(code), function)
        if first is not None and first is not function:
            first_by_code[id(code)] = None  # one look at each piece of code is enough
            shared = _shared_names(first, function)
            for maker in _makers(function) if shared else ():
                for name in _assigned_in_loop(maker, code):
                    if name in shared:
                        return name
    return None


def _shared_names(one: FunctionType, other: FunctionType) -> set[str]:
    """The variables that the two functions read from the very same place."""
    code = one.__code__
    cells = zip(code.co_freevars, one.__closure__ or (), other.__closure__ or (), strict=True)
    return {name for name, a, b in cells if a is b} | {
        each.argval
        for inner in _nested(code)
        for each in dis.get_instructions(inner)
        if each.opname == "LOAD_GLOBAL"
    }


def _makers(function: FunctionType) -> Iterator[CodeType]:
    """The code that created the function: still running, in its module, or in its source."""
    code = function.__code__
    roots = [each.__code__ for each in function.__globals__.values() if type(each) is FunctionType]
    frame = inspect.currentframe()
    while frame is not None:
        roots.append(frame.f_code)
        frame = frame.f_back
    with contextlib.suppress(SyntaxError, ValueError):
        source = "".join(linecache.getlines(code.co_filename))
        roots.append(compile(source, code.co_filename, "exec", dont_inherit=True))
    for root in roots:
        if root.co_filename == code.co_filename:
            yield from (each for each in _nested(root) if any(_is(c, code) for c in each.co_consts))


def _assigned_in_loop(maker: CodeType, code: CodeType) -> list[str]:
    """The shared variables that `maker` assigns in the loops that create `code`."""
    instructions = list(dis.get_instructions(maker))
    made_at = next((each.offset for each in instructions if _is(each.argval, code)), -1)
    # A loop is a jump backwards. Of several to the same start, the last ends it.
    ends = {
        each.argval: each.offset
        for each in instructions
        if "JUMP_BACKWARD" in each.opname and each.argval <= made_at <= each.offset
    }
    start = end = 0
    for outer_start, outer_end in sorted(ends.items(), reverse=True):
        # An outer loop that goes on to call something, such as make_vec, may use up its factories.
        rest = [each.opname for each in instructions if end < each.offset < outer_end]
        if end and any(name.startswith(("CALL", "YIELD")) for name in rest):
            break
        start, end = outer_start, max(end, outer_end)
    return [
        each.argval
        for each in instructions
        if each.opname in _STORES and start <= each.offset < end
    ]


def _is(constant: Any, code: CodeType) -> bool:
    """Compiling the source again gives another object, perhaps with other flags."""
    return isinstance(constant, CodeType) and list(constant.co_positions()) == list(
        code.co_positions()
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
