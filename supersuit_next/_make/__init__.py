"""From what the user gave to factories, a backend, and a running engine."""
