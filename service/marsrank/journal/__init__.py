"""The journal of served requests and events, and what is made from it."""
