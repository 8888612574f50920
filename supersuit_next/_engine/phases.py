"""Where a vector env is in its life, which decides the calls that it takes."""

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


AT_REST = (Phase.UNRESET, Phase.READY)  # no copy is doing anything, and none is known to be lost
OPEN = (*AT_REST, Phase.STEPPING, Phase.SENDING, Phase.UNSETTLED)
