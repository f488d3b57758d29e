"""Extras that may delay a drain. Each is named for its setting, and knows nothing of the others."""
