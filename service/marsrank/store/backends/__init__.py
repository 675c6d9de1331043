"""The databases: SQLite and Redis, behind one small interface."""
