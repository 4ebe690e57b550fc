"""Version 1 ("BCN") models, which BrainScript and early CNTK wrote. They pass through the records of version 2."""

from plait.formats.legacy.network import MAGIC
from plait.formats.legacy.reading import parse
from plait.formats.legacy.writing import serialize

__all__ = ["MAGIC", "parse", "serialize"]
