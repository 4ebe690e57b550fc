"""What all actions share: their two stages, and where their network and their data come from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from plait._src.base.files import MissingFileError
from plait._src.cntk.brainscript.builders import build_network, builder_of, models_trained_from
from plait._src.cntk.brainscript.config import Block, ConfigError, Value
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
            setting = self.block.find("modelPath")
            notes = [f"modelPath is set at {setting.position}"] if setting else []
            raise MissingFileError(f"there is no model {path!r}", notes=notes, hint=existing_epochs(path))
        return Network.load(path)

    def trained_network(self) -> Network:
        """The model, unless a builder in scope makes a network that needs no training, such as a model's decoder."""
        block, builder = self.block, builder_of(self.block)
        if builder is None:
            return self.load(self.model_path())
        if block.flag("useInitialValues", False):
            return build_network(block)
        if path := self._trained_from(builder):
            return self.load(path)
        built = build_network(block)
        if not block.has("modelPath"):
            return built
        is_meant_here = builder.owner is block or built.has_loaded_nodes
        if not built.untrained_parameters and (is_meant_here or not self._exists(self.model_path())):
            return built
        model = self.load(self.model_path())
        if is_meant_here and built.parts(built.roots) != model.parts(model.roots):
            raise ConfigError(
                f"{builder.path} makes the untrained parameter {built.untrained_parameters[0].name!r}, and is not the "
                f"network of the model {self.model_path()!r}",
                builder.position,
                hint="Remove the builder, start it from BS.Network.Load, or set useInitialValues=true.",
            )
        return model

    def described_network(self) -> Network:
        """For looking into a network, which may be done before it is trained."""
        block, builder = self.block, builder_of(self.block)
        if builder is None:
            return self.load(self.model_path())
        path = self._trained_from(builder)
        if not path and builder.owner is not block and block.has("modelPath"):
            path = self.model_path()
        if path and (self._exists(path) or block.has("modelPath", inherit=False)):
            return self.load(path)
        return build_network(block)

    def _trained_from(self, builder: Value) -> str | None:
        """The model to use, if this builder is what a block of the configuration trains."""
        if not (paths := models_trained_from(builder, self.context.root)):
            return None
        return paths[0] if len(paths) == 1 and not self.block.has("modelPath") else self.model_path()

    def _exists(self, path: str) -> bool:
        return os.path.abspath(path) in self.context.planned or os.path.isfile(path)

    def require_statistics(self, network: Network, nodes: Sequence[Variable]) -> None:
        if network in self.context.planned.values():
            return
        needed = set(network.under(nodes))
        if pending := [statistic.node for statistic in network.pending_statistics if statistic.node in needed]:
            raise self.block.error(
                f"the statistic {pending[0].name!r} is needed, but has never been computed",
                hint="The train action computes it, even with maxEpochs = 0.",
            )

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
