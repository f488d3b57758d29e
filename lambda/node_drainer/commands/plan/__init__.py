"""What a drain would do, and the model of the scheduler that says where pods can go. It changes nothing."""
