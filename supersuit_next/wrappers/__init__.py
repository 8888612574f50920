"""Vector wrappers that know about padding, births, deaths and the ends of games."""

from supersuit_next.wrappers._base import MultiAgentVecWrapper
from supersuit_next.wrappers._statistics import RecordEpisodeStatistics

__all__ = [
    "MultiAgentVecWrapper",
    "RecordEpisodeStatistics",
]
