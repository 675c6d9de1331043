"""Compares models and settings on one log."""
