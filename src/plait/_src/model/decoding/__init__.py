"""Searching for the likeliest sequences of tokens."""
