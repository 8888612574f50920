"""Direct drive: step the AEC env inside a `parallel_env` without the wrappers' waste.

`route` decides whether an env can be driven, `driver` drives it, `actions` stands in for the
checking wrappers, `observers` shares work between agents, and `check` compares the result with the
plain path.
"""

from supersuit_next._envs.direct.check import (
    DirectDriveDifference,
    DirectDriveReport,
    check_direct_drive,
)
from supersuit_next._envs.direct.driver import direct_driver, is_direct

__all__ = [
    "DirectDriveDifference",
    "DirectDriveReport",
    "check_direct_drive",
    "direct_driver",
    "is_direct",
]
