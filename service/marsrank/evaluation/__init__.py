"""Measures model versions on a log, through the ranker that serves them. It needs no torch."""
