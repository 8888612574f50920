"""Errors, argument checks, copying, pickling, seeds, options and the machine's limits."""
