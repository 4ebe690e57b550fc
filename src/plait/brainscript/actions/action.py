"""What all actions share: their two stages, and where their network and their data come from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from plait.brainscript.builders import build_network, has_builder
from plait.brainscript.config import Block
from plait.brainscript.network import Network
from plait.brainscript.readers import DataReader, open_reader
from plait.brainscript.running.epoch_files import existing_epochs
from plait.brainscript.running.log import warn
from plait.brainscript.running.nodes import inputs_by_name
from plait.formats.files import MissingFileError
from plait.graph.variable import Variable


@dataclass
class Context:
    root: Block
    allows_shell: bool = False
    planned: dict[str, Network] = field(default_factory=dict)
    """For a check: the networks that earlier commands would have saved, by absolute path."""


class Action:
    """Making one reads all its keys, gets its network and opens its readers. It writes nothing until `run`."""

    def __init__(self, block: Block, context: Context) -> None:
        self.block, self.context = block, context
        self.readers: list[tuple[str, DataReader]] = []
        self.products: dict[str, Network] = {}
        """The models that it saves, by path."""
        self.summary = ""

    def run(self) -> None:
        raise NotImplementedError

    def model_path(self) -> str:
        return self.block.value("modelPath").file_name()

    def load(self, path: str) -> Network:
        if (planned := self.context.planned.get(os.path.abspath(path))) is not None:
            return planned
        if not os.path.exists(path):
            raise MissingFileError(
                f"there is no model {path!r}",
                notes=[f"modelPath is set at {self.block.value('modelPath').position}"],
                hint=existing_epochs(path),
            )
        return Network.load(path)

    def built_or_loaded(self) -> Network:
        """A builder in scope comes before `modelPath`."""
        return build_network(self.block) if has_builder(self.block) else self.load(self.model_path())

    def open(
        self,
        key: str,
        network: Network,
        roots: Sequence[Variable],
        *,
        training: bool = False,
        truncated: bool = False,
        writing: bool = False,
    ) -> DataReader:
        block, inputs = self.block.block(key), inputs_by_name(network, roots)
        reader = open_reader(block, inputs, training=training, truncated=truncated, writing=writing, warn=warn)
        self.readers.append((block.path, reader))
        return reader

    def minibatch_size(self, default: int) -> int:
        """The first, if the block shares a schedule with training."""
        return self.block.schedule("minibatchSize", lambda size: size.integer(minimum=1, maximum=2**31), default)[0]
