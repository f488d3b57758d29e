"""Each minute: see to every open action, and then run the periodic tasks. It may use the features and core."""
