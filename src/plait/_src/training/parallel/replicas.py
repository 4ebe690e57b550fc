"""Making every worker's copy of a network the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from plait._src.base.errors import GraphError
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.facts import has_value, kind_of, node_of, number_of, store_of
from plait._src.model.graph.node import draws_made, sources
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Parameter, Stored
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.embedding import Embed
from plait._src.model.ops.indexing import Gather
from plait._src.model.ops.products import Times
from plait._src.training.distributed import DistributedLearner


class Replica:
    """This worker's copy of the network under `roots`, and of its learners."""

    def __init__(self, roots: Sequence[Variable], learners: Sequence[DistributedLearner], workers: Workers) -> None:
        self._learners, self._workers, variables = learners, workers, postorder(roots, sources)
        self.nodes = list(dict.fromkeys(filter(None, map(node_of, variables))))
        learned = [x for learner in learners for x in learner.parameters]
        self._stored = list(dict.fromkeys([*(x for x in variables if isinstance(x, Stored)), *learned]))
        self._random = [node for node in self.nodes if "rngSeed" in getattr(node.operation, "settable", ())]

    def tables(self) -> set[Parameter]:
        """The parameters whose rows are picked by sparse data or by indices, as an embedding's are."""
        picked = [
            node.inputs[1 if isinstance(node.operation, Times) else 0]
            for node in self.nodes
            if isinstance(node.operation, Gather)
            or (isinstance(node.operation, Times) and source_of(node.inputs[0]).is_sparse)
            or (isinstance(node.operation, Embed) and node.operation.reads_ids(*node.inputs))
        ]
        return {x for x in map(source_of, picked) if isinstance(x, Parameter)}

    def copy_main(self) -> None:
        """Take over worker 0's values, seeds and learners' state."""
        workers = self._workers
        values = [x for x in self._stored if number_of(x) is None]
        self._require_alike(values)
        with ExitStack() as edits:
            workers.copy_main([edits.enter_context(store_of(x).editing()) for x in values if has_value(x)])
        operations: list[Any] = [node.operation for node in self._random]
        seeds = [{(field := x.settable["rngSeed"]): getattr(x, field)} for x in operations]
        for node, seed in zip(self._random, workers.from_main(seeds), strict=True):
            node.change_settings(**seed)
        for learner in self._learners:
            state = workers.from_main(None if workers.rank else learner.create_checkpoint())
            if workers.rank:
                learner.restore_from_checkpoint(state)
        self.align_draws()

    def align_draws(self) -> None:
        """A worker without data draws no random numbers, and so falls behind the others."""
        if self._random:
            draws = [draws_made(node) for node in self._random]
            for own, most in zip(draws, self._workers.stack(np.array([x.read() for x in draws])).max(0), strict=True):
                own.write(most)

    def _require_alike(self, values: Sequence[Stored]) -> None:
        places = {x: place for place, x in enumerate(values)}
        facts = [f"a {kind_of(x).value.lower()} of shape {x.shape} and type {np.dtype(x.dtype)}" for x in values]
        facts.append(f"{len(self._random)} random operations")
        for learner in self._learners:
            facts.append(f"a learner for {learner._description}")
            facts += [f"a learner whose next parameter is the network's value {places[x]}" for x in learner.parameters]
        mains = self._workers.from_main(facts)
        differs = self._workers.meet("the comparison of their networks", facts != mains)[:, 0]
        if differs.any():
            pairs = itertools.zip_longest(facts, mains, fillvalue="nothing")
            notes = [f"worker {self._workers.rank} has {ours} where worker 0 has {x}" for ours, x in pairs if ours != x]
            raise GraphError(
                f"worker {differs.argmax()} has built another network than worker 0, or other learners",
                notes=notes[:1],
                hint="All workers must build the same, in the same order.",
            )
