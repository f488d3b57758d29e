"""Printing and asking, at any width. It knows nothing of drains."""
