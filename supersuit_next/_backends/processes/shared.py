"""What the caller and the workers keep in their shared memory."""

from __future__ import annotations

from mmap import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers, buffer_size
from supersuit_next._data.layout import Layout


class Shared(NamedTuple):
    """Views of the memory."""

    buffers: Buffers
    # At the index of each worker's first copy: the last ticket whose command it may give up.
    unwanted: NDArray[np.int64]


def shared_size(layout: Layout) -> int:
    """The bytes of memory that `view` needs."""
    return buffer_size(layout) + 8 * layout.num_copies


def view(layout: Layout, memory: mmap) -> Shared:
    """Lay the arrays over the memory."""
    unwanted = np.frombuffer(memory, np.int64, layout.num_copies, buffer_size(layout))
    return Shared(Buffers(layout, memory), unwanted)
