"""Layers: functions with parameters, whose input sizes are settled by their first use."""
