"""The `train` action."""

from __future__ import annotations

from dataclasses import replace

from plait._src.base.files import MissingFileError
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.builders import BUILDERS, TRAINING_BLOCKS, build_network, builder_of
from plait._src.cntk.brainscript.config import Block, ConfigError
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.cntk.brainscript.running.nodes import named_nodes
from plait._src.cntk.brainscript.sgd.checkpoints import RunFiles
from plait._src.cntk.brainscript.sgd.parallel import parallelism_of
from plait._src.cntk.brainscript.sgd.reporting import parameter_summary
from plait._src.cntk.brainscript.sgd.resuming import AFRESH, Resumption, Start
from plait._src.cntk.brainscript.sgd.settings import Settings
from plait._src.cntk.brainscript.sgd.stepping import learned_parameters
from plait._src.cntk.brainscript.sgd.training import Training
from plait._src.engine.runtime.world import world
from plait._src.model.graph.variable import Variable


class Train(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        sgd, workers = block.block(next(filter(block.glance, TRAINING_BLOCKS), "SGD")), world()
        settings, parallelism = Settings(sgd), parallelism_of(sgd, context.root, workers.size)
        path, needs_state = sgd.value("modelPath").file_name(), not block.flag("resumeWithoutCheckpoint", False)
        resumes, may_stop_early = block.flag("makeMode", True), settings.adjust.is_after_epoch
        resumption = Resumption(path, settings.epochs, resumes, needs_state, may_stop_early)
        self._start = start = workers.on_main("looking for checkpoints", resumption.start)
        self._epochs = settings.epochs
        block.ignore(*BUILDERS, "reader", "cvReader")
        self._training: Training | None = None
        if start.saved and start.is_finished and start.saved.is_in_place:
            if start.saved.is_from_command:
                self._network(start, sgd)
            if not context.is_check:
                sgd.ignore(*sgd.names())
                self.summary = "No further training is necessary."
                return
            warn(f"{path!r} exists, so {block.name} will do nothing unless makeMode=false")
            start = replace(start, saved=None)

        sgd.value("modelPath").new_file()
        network, self._start = self._network(start, sgd)
        files, criteria = RunFiles(path, settings.epochs, self._start), _criteria(network, sgd)
        needed = [*criteria, *(statistic.source for statistic in network.pending_statistics)]
        reader = self.open("reader", network, needed, training=True, truncated=settings.is_truncated)
        validation_reader = self.open("cvReader", network, criteria) if block.has("cvReader") else None
        self._training = Training(
            network, criteria, reader, validation_reader, settings, parallelism, files, needs_state
        )
        self.products = {files.model(epoch): network for epoch in [*range(min(self._epochs, 10000)), self._epochs]}
        self.summary = f"{parameter_summary(network, criteria[0])}."

    def _network(self, start: Start, sgd: Block) -> tuple[Network, Start]:
        """A model that this command trained must be the builder's network. CNTK and Python spell theirs otherwise."""
        if (saved := start.saved) is None:
            return build_network(self.block), start
        network = Network.load(saved.model)
        if not saved.is_from_command or not (builder := builder_of(self.block)):
            return network, start
        try:
            built = build_network(self.block)
        except MissingFileError:  # What the run started from need not be kept.
            return network, start
        found, wanted = (x.parts(_criteria(x, sgd)[:1]) for x in (network, built))
        if found == wanted:
            return network, start
        if saved.number == 0 and saved.checkpoint:  # The other network was never trained, so nothing is lost.
            return built, Start(start.run + 1, start.foreign)
        part = next(iter((wanted - found) or (found - wanted)))
        raise ConfigError(
            f"{saved.path!r} is from a run with another network than that of {builder.path}",
            builder.position,
            notes=[f"of the nodes {part}, the model has {found[part]} and the builder {wanted[part]}"],
            hint=f"{AFRESH} To keep the saved network, set {builder.key}=default in {self.block.name}.",
        )

    def run(self) -> None:
        start = self._start
        if self._training:
            if start.saved:
                log(f"\nStarting from checkpoint. Loading network from '{start.saved.path}'.")
            else:
                log("\nCreating virgin network.")
            self._training.run(start)
            return
        log(self.summary)
        if start.saved and start.epoch < self._epochs:
            renamed = f"{start.saved.path}.{start.epoch}"
            log(f"It stopped after {start.epoch} epochs. To go on, rename the model and its .ckp to {renamed}[.ckp].")


def _criteria(network: Network, sgd: Block) -> list[Variable]:
    """The loss, and then the evaluation nodes."""
    losses = named_nodes(network, sgd, "trainCriterionNodeName") or network.criteria
    if not losses:
        raise sgd.error(
            "there is no criterion to train",
            hint="In the network, write criterionNodes = (ce), or give a node tag='criterion'.",
        )
    if not learned_parameters(network, losses[0]):
        raise sgd.error(f"there is nothing to train: the criterion {losses[0].name!r} has no learnable parameter")
    evaluations = named_nodes(network, sgd, "evalCriterionNodeName") or network.evaluations
    return list(dict.fromkeys([losses[0], *evaluations]))
