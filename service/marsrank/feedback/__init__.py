"""Reads the journal back: a training log, results by version, and skew."""
