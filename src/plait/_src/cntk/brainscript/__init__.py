"""CNTK's configuration files: the outer language, BrainScript proper, its readers and its actions.

The `cntk` command and `plait check` are the public interface. Every name here is private.
"""
