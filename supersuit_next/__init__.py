"""PettingZoo parallel environments as one Gymnasium vector environment."""
