"""From a log to batches of examples."""
