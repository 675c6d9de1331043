"""Trains, evaluates and exports marsrank models."""
