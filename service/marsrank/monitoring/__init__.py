"""Metrics, drift and the journal."""
