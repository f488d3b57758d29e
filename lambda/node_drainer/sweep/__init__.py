"""Each minute: tend every open action, and then do the chores. It may use the features and the core."""
