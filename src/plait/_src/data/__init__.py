"""Minibatch sources, readers and data sets."""
