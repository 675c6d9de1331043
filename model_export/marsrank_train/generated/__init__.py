"""Generated logs, for the demo and for tests with a known answer."""
