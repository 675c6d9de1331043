"""Loads a whole log into the store."""
