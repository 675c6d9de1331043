"""Fetch, route, featurize, run, observe. Knows no HTTP."""
