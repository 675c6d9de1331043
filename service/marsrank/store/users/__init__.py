"""Users' records, and how events, merges and deletions change them."""
