"""Vector wrappers that know about padding, births, deaths and the ends of games."""

from supersuit_next._core.batch import Change, StepResult
from supersuit_next._resume import pickles as _pickles
from supersuit_next.wrappers._base import MultiAgentVecWrapper
from supersuit_next.wrappers._frame_stack import FrameStackObservation
from supersuit_next.wrappers._normalize_observation import NormalizeObservation
from supersuit_next.wrappers._normalize_reward import NormalizeReward
from supersuit_next.wrappers._statistics import RecordEpisodeStatistics
from supersuit_next.wrappers._teams import TeamsWrapper
from supersuit_next.wrappers._video import RecordVideo

__all__ = [
    "Change",
    "FrameStackObservation",
    "MultiAgentVecWrapper",
    "NormalizeObservation",
    "NormalizeReward",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "StepResult",
    "TeamsWrapper",
]

_pickles.use_public_names(__name__)
