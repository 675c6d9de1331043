"""Fits networks to examples."""
