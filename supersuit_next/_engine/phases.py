"""The phases of a vector env, and the table of the calls that are allowed in each."""

import enum


class Phase(enum.Enum):
    """Each value is the reason that an error gives when a call is not allowed in that phase."""

    UNRESET = "the copies must be reset first. Call reset()"
    READY = "no step is under way. Call step_async() first"
    STEPPING = "a step is under way. Call step_wait() first"
    SENDING = "some copies are still stepping. Call recv() until all have come back"
    # A call sets this while it runs, so an error or an interrupt leaves the env in this phase.
    UNSETTLED = "an earlier call failed or was interrupted. Call reset() to go on"
    FORKED = (
        "the workers belong to the process that this one was forked from. Make a new vector env "
        "here"
    )
    CLOSED = "the vector env is closed. Make a new one"


UNRESET, READY, STEPPING, SENDING, UNSETTLED, FORKED, CLOSED = Phase

# fmt: off
# The call       is allowed in these phases,                    and leads to
RESET         = (UNRESET, READY, STEPPING, SENDING, UNSETTLED)  # READY. Loading is a reset
RESET_SOME    = (         READY,                             )  # READY
STEP_ASYNC    = (         READY,                             )  # STEPPING
STEP_WAIT     = (                STEPPING,                   )  # READY
SEND          = (         READY,           SENDING,          )  # SENDING
RECV          = (         READY,           SENDING,          )  # SENDING, or READY after the last
READ_ROWS     = (         READY,           SENDING,          )  # no change
SAVE          = (         READY,                             )  # READY
REACH_COPIES  = (UNRESET, READY,           SENDING, UNSETTLED)  # no change, or see below
# fmt: on
# READ_ROWS is for `state` and `action_masks`.
# REACH_COPIES is for `call`, `get_attr` and the like. It turns UNSETTLED into UNRESET.

OPEN = RESET  # the phases in which the env can be used. Only `close` is allowed in the others
AT_REST = (UNRESET, READY)  # no copy is doing anything, and none is known to be lost
