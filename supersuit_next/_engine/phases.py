"""Where a vector env is in its life, and the one table of the calls that each phase takes."""

import enum


class Phase(enum.Enum):
    """The value says why a call that needs another phase is refused."""

    UNRESET = "the copies must be reset first. Call reset()"
    READY = "no step is under way. Call step_async() first"
    STEPPING = "a step is under way. Call step_wait() first"
    SENDING = "some copies are still stepping. Call recv() until all have come back"
    # Set while a call works, and so left behind by any error or interrupt inside it.
    UNSETTLED = "an earlier call failed or was interrupted. Call reset() to go on"
    FORKED = (
        "the workers belong to the process that this one was forked from. Make a new vector env "
        "here"
    )
    CLOSED = "the vector env is closed. Make a new one"


UNRESET, READY, STEPPING, SENDING, UNSETTLED, FORKED, CLOSED = Phase

# fmt: off
# The call       is taken in these phases,                      and leads to
RESET         = (UNRESET, READY, STEPPING, SENDING, UNSETTLED)  # READY; a load too
RESET_SOME    = (         READY,                             )  # READY
STEP_ASYNC    = (         READY,                             )  # STEPPING
STEP_WAIT     = (                STEPPING,                   )  # READY
SEND          = (         READY,           SENDING,          )  # SENDING
RECV          = (         READY,           SENDING,          )  # SENDING, or READY after the last
READ_ROWS     = (         READY,           SENDING,          )  # the same; for state and masks
SAVE          = (         READY,                             )  # READY
REACH_COPIES  = (UNRESET, READY,           SENDING, UNSETTLED)  # the same; UNSETTLED to UNRESET
# fmt: on

OPEN = RESET  # `close` alone is taken in every phase
AT_REST = (UNRESET, READY)  # no copy is doing anything, and none is known to be lost
