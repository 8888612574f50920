"""Whether an env's code is the code that a fast path was verified on."""
