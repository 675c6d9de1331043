"""Joins the store, the journal and a log into the one log that `marsrank retrain` learns from."""
