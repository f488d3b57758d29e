"""Guarding an instance refresh: stop it at the first trouble, and keep its drains from running ahead."""
