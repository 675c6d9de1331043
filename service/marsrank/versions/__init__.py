"""The model folder: bundle, card, graphs and the pointer."""
