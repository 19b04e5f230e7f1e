"""Running any network over clips: batches, devices, processes and the cache."""
