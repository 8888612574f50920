"""Scoring a policy over a fixed number of whole games."""

from supersuit_next._evaluate.play import evaluate
from supersuit_next._evaluate.results import Estimate, Evaluation

__all__ = ["Estimate", "Evaluation", "evaluate"]
