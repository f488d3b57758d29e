"""Features that may delay a drain. Each is named for its setting, and knows no other feature."""
