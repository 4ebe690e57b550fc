"""Passes from program to program. Each is a pure function."""
