"""Lets torch's tree functions look inside an `InfoBatch`, as they do inside a plain dict."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from supersuit_next._data.infos import InfoBatch


def register_infos_with_torch() -> None:
    """Do so if torch has been imported by now. This never imports it.

    To torch, a subclass of dict is a leaf. TorchRL would then not find `final_obs`, and fail.
    """
    pytree = sys.modules.get("torch.utils._pytree")
    if pytree is not None:
        _register(pytree)


@cache
def _register(pytree: Any) -> None:
    if InfoBatch not in pytree.SUPPORTED_NODES:
        pytree.register_pytree_node(
            InfoBatch,
            lambda infos: (list(infos.values()), list(infos)),
            lambda values, keys: InfoBatch(zip(keys, values, strict=True)),
        )
