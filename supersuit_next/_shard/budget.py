"""Refusing more copies than fit in memory, long before all of them are built."""

from dataclasses import dataclass, replace

from supersuit_next._core.buffers import buffer_size
from supersuit_next._core.layout import CopySpec, make_layout
from supersuit_next._core.limits import available_memory, check_fits, resident_memory

_TELLING = 32 << 20  # bytes of growth from which the size of a copy is known well enough
_SHARE = 0.8  # of the estimate that counts, so that no run which would just fit is refused


@dataclass
class Budget:
    """What a shard needs to know to judge the whole vector env by its own first copies."""

    num_copies: int
    one_machine: bool  # they all share the shard's memory limit
    keeps_final_obs: bool
    old_names: bool
    room: float  # the bytes that the caller's process has for the buffers
    _before: int = 0  # this process's memory after its first copy, which pays for the imports
    _free: float = 0.0  # and what was available then

    def check(self, spec: CopySpec, earlier: int, here: int) -> None:
        """Raise if the copies will not fit. Of the shard's `here`, `earlier` preceded `spec`."""
        neighbours = self.num_copies if self.one_machine else here
        if not earlier:
            layout = make_layout(
                [spec], keeps_final_obs=self.keeps_final_obs, old_names=self.old_names
            )
            check_fits(buffer_size(replace(layout, num_copies=self.num_copies)), room=self.room)
            self._before = resident_memory()
            self._free = available_memory(shared=neighbours > here)
        elif earlier >= 4 and earlier.bit_count() == 1:
            grown = resident_memory() - self._before
            size = grown * neighbours // earlier
            if grown > _TELLING and size * _SHARE > self._free:
                what = f"At {grown / earlier / 2**20:.3g} MiB each, {neighbours:,} copies"
                check_fits(size, what, room=self._free)
