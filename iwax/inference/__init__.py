"""Running any network over clips: batches, devices and the cache."""
