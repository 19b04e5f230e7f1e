"""Plain torch networks and their checkpoint loaders."""
