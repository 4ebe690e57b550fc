"""What an action wants from a reader's block."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from plait._src.cntk.brainscript.config import Block
from plait._src.data.files import DataFile
from plait._src.data.reader import Settings
from plait._src.data.streams import Declaration
from plait._src.engine.runtime.sparse_rows import LARGEST_INDEX
from plait._src.model.graph.variable import Variable

_LABEL_KEYS = "labelType", "labelDim", "labelMappingFile"


@dataclass
class Request:
    inputs: Mapping[str, Variable]
    settings: Settings
    offered: dict[str, Block] = field(default_factory=dict)
    """The block of each stream that the configuration has, wanted or not."""

    def wants(self, stream: Block) -> bool:
        """Note the stream that a block describes, and say whether it feeds an input."""
        self.offered[stream.name] = stream
        return self.input_for(stream.name) is not None

    def input_for(self, stream: str) -> Variable | None:
        """A stream is named by a key, so its letter case does not matter."""
        return next((variable for name, variable in self.inputs.items() if name.lower() == stream.lower()), None)

    def size_of(self, stream: Block) -> int | None:
        """How many values a sample of the stream's input has."""
        variable = self.input_for(stream.name)
        return None if variable is None else math.prod(variable.shape)


def declaration(
    stream: Block, size: int | None, *, source: str | None = None, is_sparse: bool = False, **options: Any
) -> Declaration:
    """The stream of a block, which is the field `source` of its file."""
    longest = stream.find("maxSequenceLength", "maxUtteranceLength", "maxSequenceSize")
    return Declaration(
        name=stream.name,
        field=source,
        given_shape=None if size is None else (size,),
        is_sparse=is_sparse,
        defines_size=defines_size(stream),
        longest=(longest.integer(minimum=0) or None) if longest else None,
        options=options,
        location=stream.position.location if stream.position else None,
    )


def defines_size(stream: Block) -> bool:
    return stream.flag("definesMBSize", False, inherit=False)


def dimension(stream: Block, *spellings: str) -> int:
    return stream.value(*spellings, inherit=False).integer(minimum=1, maximum=LARGEST_INDEX)


def stream_blocks(reader: Block) -> list[Block]:
    """An older reader has a block for each stream. One for the text format may stand among them."""
    return [stream for stream in reader.sub_blocks() if stream.name.lower() != "input" or "dim" in stream.entries]


def is_label_block(stream: Block) -> bool:
    """The older readers tell labels from features by their keys."""
    return any(stream.has(key, inherit=False) for key in _LABEL_KEYS)


def data_file(block: Block, key: str) -> DataFile:
    return DataFile(block.value(key).existing_file())
