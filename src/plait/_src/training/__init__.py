"""Trainers, learners and sessions."""
