"""One action, over many invocations. With drain/, this is the core."""
