"""Plain data and pure rules about it. Nothing here imports an SDK or does I/O."""
