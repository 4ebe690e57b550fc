"""Version 1 ("BCN") models, which BrainScript and early CNTK wrote. They pass through the records of version 2."""

from plait._src.formats.legacy.network import MAGIC
from plait._src.formats.legacy.reading import parse
from plait._src.formats.legacy.writing import serialize

__all__ = ["MAGIC", "parse", "serialize"]
