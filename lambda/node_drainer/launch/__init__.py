"""A feature: new nodes take pods only once they are fit. It knows no other feature."""
