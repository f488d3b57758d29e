"""The launch gate: new nodes take pods only once they are fit."""
