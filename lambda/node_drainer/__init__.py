"""What runs in Lambda. The entry points are `handler.handler` and `installer.handler`."""

__version__ = "0.3.0.dev1"
