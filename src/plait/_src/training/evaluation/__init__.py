"""Measuring a model on test data."""
