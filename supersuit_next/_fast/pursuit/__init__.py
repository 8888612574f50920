"""PettingZoo's pursuit in arrays: `game.py` has the rules, and `family.py` the rest."""
