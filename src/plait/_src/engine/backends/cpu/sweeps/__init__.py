"""Sweeps as vector code."""
