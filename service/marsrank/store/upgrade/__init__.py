"""Brings a store of an earlier release to today's format. No other code knows the old formats."""
