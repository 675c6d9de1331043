"""A time-aware scoring service."""
