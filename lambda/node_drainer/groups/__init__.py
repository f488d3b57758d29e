"""A feature: our hooks on the groups that are found by tag, and what their tags set. It knows no other feature."""
