"""The `reader` blocks of a configuration, as sources of minibatches for a network's inputs."""

from plait._src.cntk.brainscript.readers.opening import KNOWN_KEYS, open_reader
from plait._src.cntk.brainscript.readers.reader import DataReader, Minibatch

__all__ = ["KNOWN_KEYS", "DataReader", "Minibatch", "open_reader"]
