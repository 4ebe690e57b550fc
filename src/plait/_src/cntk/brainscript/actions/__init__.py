"""The actions that a configuration's commands name."""
