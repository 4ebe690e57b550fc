"""The `train` action."""

from __future__ import annotations

from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.builders import BUILDERS, build_network
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.cntk.brainscript.running.nodes import named_nodes
from plait._src.cntk.brainscript.sgd.checkpoints import RunFiles
from plait._src.cntk.brainscript.sgd.parallel import parallelism_of
from plait._src.cntk.brainscript.sgd.reporting import parameter_summary
from plait._src.cntk.brainscript.sgd.settings import Settings
from plait._src.cntk.brainscript.sgd.stepping import learned_parameters
from plait._src.cntk.brainscript.sgd.training import Training
from plait._src.engine.runtime.world import world
from plait._src.model.graph.variable import Variable
from plait._src.training.learner import well_formed


class Train(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        sgd, workers = block.block("SGD"), world()
        settings, parallelism = Settings(sgd), parallelism_of(sgd, context.root, workers.size)
        self._epochs, self._files = settings.epochs, RunFiles(sgd.value("modelPath").file_name(), settings.epochs)
        resumes = block.flag("makeMode", True)
        self._finished = workers.on_main("looking for checkpoints", self._files.newest_epoch) if resumes else None
        block.ignore(*BUILDERS, "reader", "cvReader")
        self._training: Training | None = None
        if context.is_check and self._finished == settings.epochs:
            warn(f"{self._files.model(self._epochs)!r} exists, so {block.name} will do nothing unless makeMode=false")
            self._finished = None
        if self._finished == settings.epochs:
            sgd.ignore(*sgd.names())
            self.summary = "No further training is necessary."
            return

        sgd.value("modelPath").new_file()
        network = (
            build_network(self.block) if self._finished is None else Network.load(self._files.model(self._finished))
        )
        criteria = _criteria(network, sgd)
        needed = [*criteria, *(statistic.source for statistic in network.pending_statistics)]
        reader = self.open("reader", network, needed, training=True, truncated=settings.is_truncated)
        validation_reader = self.open("cvReader", network, criteria) if block.has("cvReader") else None
        self._training = Training(network, criteria, reader, validation_reader, settings, parallelism, self._files)
        self.products = {self._files.model(epoch): network for epoch in range(min(self._epochs, 10000) + 1)}
        self.summary = f"{parameter_summary(network, criteria[0])}."

    def run(self) -> None:
        if self._training:
            if self._finished is None:
                log("\nCreating virgin network.")
            else:
                log(f"\nStarting from checkpoint. Loading network from '{self._files.model(self._finished)}'.")
            self._training.run(self._finished)
            return
        log(self.summary)
        if self._files.has_state(self._epochs):
            path = self._files.model(self._epochs)
            with well_formed(f"'{path}.ckp'"):
                trained = self._files.read_state(self._epochs)[0].epoch
            if trained < self._epochs:
                log(f"That model has {trained} epochs. To go on, rename it and its .ckp to {path}.{trained}[.ckp].")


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
