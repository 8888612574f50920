"""Turn-based games with a row per copy, and one seat's view of them."""
