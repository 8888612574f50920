"""Keeps private names out of the API reference. MkDocs loads this as a Griffe extension."""

import dataclasses

import griffe

PACKAGE = "supersuit_next"


class PublicOnly(griffe.Extension):
    """Spells out private type aliases, and hides private bases and constructors."""

    def on_package(self, *, pkg, loader, **kwargs):
        """Rewrite the package once all its modules are loaded."""
        if pkg.name != PACKAGE:
            return
        self._objects = loader.modules_collection
        modules = [pkg, pkg["compat"], pkg["sb3"], pkg["wrappers"]]
        exported = [module[str(name)] for module in modules for name in module.exports]
        self._public = {each.canonical_path for each in exported}
        for each in _walk(pkg):
            if each.is_function:
                each.returns = self._spelled_out(each.returns)
                for parameter in each.parameters:
                    parameter.annotation = self._spelled_out(parameter.annotation)
                    parameter.default = self._spelled_out(parameter.default)
            elif each.is_attribute:
                each.annotation = self._spelled_out(each.annotation)
        for each in _walk(pkg):
            for section in _sections(each, "parameters"):
                for parameter in section.value:
                    parameter.annotation = None  # the signature above it has the type
        for each in exported:
            if each.is_class:
                self._absorb_private_bases(self._objects[each.canonical_path])

    def _private(self, expression):
        """The object of ours that `expression` names, unless it is public."""
        if not isinstance(expression, griffe.ExprName):
            return None
        if not expression.canonical_path.startswith(f"{PACKAGE}."):
            return None
        found = self._objects[self._objects[expression.canonical_path].canonical_path]
        return None if found.path in self._public else found

    def _spelled_out(self, expression):
        if isinstance(expression, list | tuple):
            return [self._spelled_out(each) for each in expression]
        if (found := self._private(expression)) is not None and found.is_attribute:
            is_type_variable = isinstance(found.value, griffe.ExprCall)
            return found.name if is_type_variable else self._spelled_out(found.value)
        if not isinstance(expression, griffe.Expr) or isinstance(expression, griffe.ExprName):
            return expression
        parts = {f.name: getattr(expression, f.name) for f in dataclasses.fields(expression)}
        return type(expression)(**{name: self._spelled_out(part) for name, part in parts.items()})

    def _absorb_private_bases(self, cls):
        """Show what a class has from a private base as its own."""
        cls.bases = self._spelled_out(cls.bases)
        for base in list(cls.bases):
            if (found := self._private(base)) is None:
                continue
            self._absorb_private_bases(found)
            place = cls.bases.index(base)
            cls.bases[place : place + 1] = found.bases
            for section in _sections(found, "attributes"):
                if own := _sections(cls, "attributes"):
                    own[0].value.extend(section.value)
                else:
                    cls.docstring.parsed.append(section)
            for name, member in found.members.items():
                if name not in cls.members:
                    cls.members[name] = griffe.Alias(name, member, parent=cls)
        constructor = cls.members.get("__init__")
        if constructor and any(each.name.startswith("_") for each in constructor.parameters):
            del cls.members["__init__"]


def _sections(documented, kind):
    parsed = documented.docstring.parsed if documented.docstring else []
    return [section for section in parsed if section.kind.value == kind]


def _walk(parent):
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _walk(member)
