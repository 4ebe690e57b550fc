"""Kaldi's models, examples and tables on disk. Private."""

from plait._src.kaldi.files.models import Acoustic, ModelFile, is_model, read_model, write_model

__all__ = ["Acoustic", "ModelFile", "is_model", "read_model", "write_model"]
