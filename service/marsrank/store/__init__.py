"""Keeps histories and the item feed, in Redis or SQLite."""
