"""What all actions share: their two stages, and where their network and their data come from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from plait._src.base.files import MissingFileError
from plait._src.cntk.brainscript.builders import BUILDERS, build_network
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import DataReader, open_reader
from plait._src.cntk.brainscript.running.epoch_files import existing_epochs
from plait._src.cntk.brainscript.running.log import warn
from plait._src.cntk.brainscript.running.nodes import inputs_by_name
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.variable import Variable


@dataclass
class Context:
    root: Block
    allows_shell: bool = False
    is_check: bool = False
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
        network = self._built_or_loaded()
        if (pending := network.pending_statistics) and not self.context.is_check:
            warn(f"{self.block.name} uses {pending[0].node.name!r}, a statistic that is only computed by training")
        return network

    def _built_or_loaded(self) -> Network:
        if not (builder := self.block.find(*BUILDERS)):
            return self.load(self.model_path())
        if builder.owner is not self.block and self._has_model():
            warn(
                f"{builder.position}: {self.block.name} uses a new network from this builder, not the model "
                f"{self.model_path()!r}. To use the model, move the builder into the block that trains."
            )
        return build_network(self.block)

    def loaded_or_built(self) -> Network:
        """For looking into a model: a builder that is only inherited gives way to one that exists, or is named here."""
        builder = self.block.find(*BUILDERS)
        is_named = self.block.has("modelPath", inherit=False)
        if builder and (builder.owner is self.block or not (is_named or self._has_model())):
            return build_network(self.block)
        return self.load(self.model_path())

    def _has_model(self) -> bool:
        path = os.path.abspath(self.model_path()) if self.block.has("modelPath") else ""
        return path in self.context.planned or os.path.isfile(path)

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
        block, inputs = self.block.block(key), inputs_by_name(network, roots, self.block.value(key))
        reader = open_reader(block, inputs, training=training, truncated=truncated, writing=writing, warn=warn)
        if self.context.is_check:
            # Some faults of a recurrence only show when it is turned into a program.
            forms = {x: InputForm.declared(n, x) for n, x in enumerate(arguments_of(roots))}
            Lowering(roots, forms, training)
        self.readers.append((block.path, reader))
        return reader

    def minibatch_size(self, default: int) -> int:
        """The first, if the block shares a schedule with training."""
        return self.block.schedule("minibatchSize", lambda size: size.integer(minimum=1, maximum=2**31), default)[0]
