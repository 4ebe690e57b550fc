"""Learners, and the training of a model with them."""
