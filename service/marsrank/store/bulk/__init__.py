"""Loads a whole log into the store, with no Python step for each event of a new user."""
