"""Envs for skrl's torch agents, single and multi-agent. It needs the `skrl` extra."""

from typing import TYPE_CHECKING

from supersuit_next._core.errors import import_extra

if not TYPE_CHECKING:
    import_extra("skrl.envs.wrappers.torch", "skrl")

from supersuit_next.skrl._envs import make_env, wrap

__all__ = ["make_env", "wrap"]
