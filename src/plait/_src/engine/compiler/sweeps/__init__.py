"""Loops of pure arithmetic as sweeps: kernels that take a part of the state through all its steps."""
