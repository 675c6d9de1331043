"""Reads the files that users bring."""
