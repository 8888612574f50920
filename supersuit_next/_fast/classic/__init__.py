"""PettingZoo's connect four and tictactoe, stepped in arrays.

`boards.py` has the rules that the two share, and each game's own file has the rest.
"""
