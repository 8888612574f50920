"""Policies, and the one way in which views and `evaluate` call them."""
