"""The catalogue in the store: a snapshot, the change log after it, and the copy that each worker keeps."""
