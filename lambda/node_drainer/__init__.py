"""What runs in Lambda. The entry points are `handler.handler` and `installer.handler`."""
