"""`marsrank results`: which arm of a test earns more."""
