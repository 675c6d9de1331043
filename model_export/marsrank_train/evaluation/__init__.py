"""Measures networks."""
