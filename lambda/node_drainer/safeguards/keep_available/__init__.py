"""No workload loses its last ready replica, or more than a third, while waiting or one restart can prevent it."""
