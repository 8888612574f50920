"""Where the copies run. A backend only moves commands and bytes; `_core.shard` does the work."""
