"""No workload drops to zero ready replicas while waiting, or one restart, can prevent it."""
