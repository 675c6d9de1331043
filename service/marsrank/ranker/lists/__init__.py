"""From the catalogue to a list: shortlists, similar items and rules."""
