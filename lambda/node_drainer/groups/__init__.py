"""A feature: our hooks, and keeping them on the groups that are found by tag. It knows no other feature."""
