"""The `plait` command.

It describes, runs and converts the models of Plait, CNTK, Kaldi and ONNX, checks CNTK's configurations, and has Kaldi's
nnet3 programs. `plait --help` lists the commands. `main` is their group, made with Click.
"""

from plait._src.cli import main

__all__ = ["main"]
