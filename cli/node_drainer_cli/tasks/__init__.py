"""What takes a command more than one call. It reaches AWS through the connection, and prints views."""
