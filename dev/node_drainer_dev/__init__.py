"""Tools for those who develop the drainer. They are not in the wheel."""
