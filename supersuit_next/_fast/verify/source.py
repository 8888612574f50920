"""What a module's source says, apart from its prose, its layout and the version of Python."""

import ast
import hashlib
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

# Annotations, and what says nothing about behaviour.
_IGNORED = frozenset({"annotation", "returns", "type_comment", "type_params", "kind", "ctx"})


@dataclass(frozen=True, slots=True)
class Source:
    """A module as written, or one definition in it with all that this uses from the module.

    Attributes:
        digest: Equal for sources that differ only in comments, docstrings, annotations and layout.
        definitions: Its top-level functions and classes.
        imports: The module, and the name in it if any, behind each import that it uses. The
            standard library's are left out.
        code: What the module's functions compile to, by qualified name.
    """

    digest: str
    definitions: tuple[ast.FunctionDef | ast.ClassDef, ...]
    imports: dict[str, tuple[str, str | None]]
    code: dict[str, list[CodeType]]


@cache
def read_source(module: ModuleType, only: str) -> Source | None:
    """Return the source of `module`, or of its definition `only` if that is not empty.

    None means that it cannot be read.
    """
    loader: Any = module.__loader__
    try:
        tree = ast.parse(loader.get_source(module.__name__))
        # The loader's own, since another patch release of Python may have cached it.
        compiled = loader.get_code(module.__name__)
    except (AttributeError, ImportError, OSError, SyntaxError, TypeError, ValueError):
        return None

    body = [node for node in tree.body if not _is_inert(node)]
    imports = _imports(body, module.__package__)
    body = [node for node in body if not isinstance(node, ast.Import | ast.ImportFrom)]
    used, texts = {only}, dict[ast.stmt, str]()
    while reached := [
        node
        for node in body
        if node not in texts and (not only or getattr(node, "name", only) in used)
    ]:
        texts |= {node: _spell(node, used) for node in reached}

    imports = {name: imports[name] for name in sorted(imports) if name in used or name[0] == "*"}
    text = ascii([imports, *(texts[node] for node in body if node in texts)])
    return Source(
        hashlib.sha256(text.encode()).hexdigest()[:16],
        tuple(node for node in texts if isinstance(node, ast.FunctionDef | ast.ClassDef)),
        {
            name: origin
            for name, origin in imports.items()
            if origin[0].partition(".")[0] not in sys.stdlib_module_names
        },
        _by_name(compiled),
    )


def _imports(body: list[ast.stmt], package: str | None) -> dict[str, tuple[str, str | None]]:
    found: dict[str, tuple[str, str | None]] = {}
    for node in body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                found[alias.asname or module] = module, None
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                name = f"*{module}" if alias.name == "*" else alias.asname or alias.name
                found[name] = module, alias.name
    return found


def _is_inert(node: object) -> bool:
    """Tell whether `node` is a docstring, a `pass`, or there only for type checkers."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.Pass() | ast.AnnAssign(value=None):
            return True
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _spell(node: Any, used: set[str]) -> str:
    """Return `node` as text, and add the names in it to `used`.

    Unlike `ast.dump`'s, the text is the same on every Python: fields that are empty are left out.
    """
    kind = type(node)
    if kind is ast.Name:
        used.add(node.id)
        return f"${node.id}"
    if kind is ast.Constant:
        return ascii(node.value)
    if kind is list:
        items = [_spell(each, used) for each in node if not _is_inert(each)]
        return f"[{','.join(items)}]" if items else ""
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.Assign([node.target], node.value)
    elif isinstance(node, ast.JoinedStr):  # Some Pythons put empty strings in a format spec.
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    fields = [
        f"{name}={text}"
        for name in node._fields
        if name not in _IGNORED
        and (value := getattr(node, name, None)) is not None
        and (text := _spell(value, used))
    ]
    return f"{type(node).__name__}({','.join(fields)})"


def _by_name(compiled: CodeType) -> dict[str, list[CodeType]]:
    found, pending = defaultdict(list), [compiled]
    for code in pending:
        found[code.co_qualname].append(code)
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
    return dict(found)
