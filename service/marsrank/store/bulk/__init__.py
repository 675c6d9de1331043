"""Loads a whole log into the store, so that an import that is stopped and run again equals one that was not."""
