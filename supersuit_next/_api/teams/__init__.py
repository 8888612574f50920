"""The same copies with one batch per team, and one team's view of them."""
