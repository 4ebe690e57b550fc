"""Loops that take one step at a time: the choice of how each runs, and the kernel of a resident one."""
