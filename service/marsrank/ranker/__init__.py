"""The ranking core: synchronous, with no I/O."""
