"""TorchRL's `EnvBase`, with a group per team. It needs the `torchrl` extra."""

from typing import TYPE_CHECKING

from supersuit_next._core.errors import import_extra

if not TYPE_CHECKING:
    import_extra("torchrl", "torchrl")

from supersuit_next.torchrl._env import TorchRLEnv, make_env

__all__ = ["TorchRLEnv", "make_env"]
