"""Some copies in one process: their commands, autoreset, and the simulator that steps them."""
