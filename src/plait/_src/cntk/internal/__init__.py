"""The helpers that CNTK's own layers, learners and operations were written with, and so other people's are too."""
