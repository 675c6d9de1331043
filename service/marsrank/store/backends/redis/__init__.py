"""The Redis backend: one server, a Sentinel group or a cluster."""
