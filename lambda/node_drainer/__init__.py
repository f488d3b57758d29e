"""What runs in Lambda. The loose files are the entry points, their wiring, and the settings."""

__version__ = "0.4.0"
