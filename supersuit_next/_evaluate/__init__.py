"""Scoring a policy over a fixed number of whole games."""
