"""An nnet3 network: its nodes and components, and all that can be done with them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, DataError, GraphError, UnsupportedError, entry_point
from plait._src.base.memos import cached_property
from plait._src.base.messages import similar_names
from plait._src.engine.ir.types import FLOAT32, Array
from plait._src.engine.runtime.foreign import dense_array
from plait._src.kaldi import components as component_types
from plait._src.kaldi import files
from plait._src.kaldi.building import Weights, chosen, named_arrays
from plait._src.kaldi.chunks import (
    FRAMES_AT_ONCE,
    OUTPUTS_ROUNDED_TO,
    ChunkEvaluator,
    Margins,
    chunks_of,
    evaluate,
    ignores_chunks,
    ivector_source,
)
from plait._src.kaldi.components.base import Component
from plait._src.kaldi.computation import Computation, as_matrix, checked_indexes, expect_node
from plait._src.kaldi.config_lines import ConfigLine, parse_lines
from plait._src.kaldi.context import measure_context
from plait._src.kaldi.descriptor_syntax import beyond_kaldi, modulus_of
from plait._src.kaldi.learned import bring_home, store_of
from plait._src.kaldi.nodes import (
    ComponentNode,
    InputNode,
    Node,
    OutputNode,
    checked_dims,
    name_on,
    node_line,
    parse_nodes,
)
from plait._src.kaldi.programs import Programs, RequestGraph
from plait._src.kaldi.spans import IVECTOR
from plait._src.kaldi.steps import Step, groups_for, steps_of
from plait._src.kaldi.utterances import Framing, UtteranceGraph
from plait._src.kaldi.wiring import Plan
from plait._src.model import ops
from plait._src.model.graph.function import Function

_Made = TypeVar("_Made")
_RESULTS_KEPT = 64
_DEFAULT_CHUNK = 50
_DERIVED = ("_steps", "_weights")


class Network:
    """An nnet3 network. `load` and `from_config` make one."""

    def __init__(self, seed: int | None = None) -> None:
        self._nodes: dict[str, Node] = {}
        self._components: dict[str, Component] = {}
        self._dims: dict[str, int] = {}
        self._acoustic: files.Acoustic | None = None
        self._rng = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
        self._results: dict[object, Any] = {}

    def __repr__(self) -> str:
        return f"<nnet3 network: {self.inputs} -> {self.outputs}, {len(self._components)} components>"

    def __getstate__(self) -> dict[str, Any]:
        self._bring_home()
        return {key: value for key, value in vars(self).items() if key not in _DERIVED} | {"_results": {}}

    # Structure

    def _replace(self, nodes: dict[str, Node], components: dict[str, Component], source: str) -> None:
        """Take on new nodes and components, or raise and stay as before."""
        dims = checked_dims(nodes, components)
        for kind, word in ((InputNode, "input-node"), (OutputNode, "output-node")):
            if not any(isinstance(node, kind) for node in nodes.values()):
                raise DataError(f"{source}: the network has no {word}")
        self._nodes, self._components, self._dims = nodes, components, dims
        self._changed()

    def _changed(self) -> None:
        """Forget what was derived from the nodes and components. Changing only parameters needs no such call."""
        if "_weights" in vars(self):
            self._bring_home()
        self._results = {}
        for name in _DERIVED:
            vars(self).pop(name, None)

    def _remembered(self, key: object, make: Callable[[], _Made]) -> _Made:
        result = self._results.pop(key) if key in self._results else make()
        self._results[key] = result
        if len(self._results) > _RESULTS_KEPT:
            del self._results[next(iter(self._results))]
        return result

    @cached_property
    def _steps(self) -> dict[str, Step]:
        return steps_of(self._nodes, self._components, self._dims)

    @cached_property
    def _weights(self) -> Weights:
        return Weights(self._components)

    @entry_point
    def read_config(self, text: str, source: str = "config") -> None:
        """Add or replace nodes and components. After an error, which cites `source`, the network is as it was."""
        if not isinstance(text, str) or (text and "=" not in text and os.path.isfile(text)):
            raise ArgumentError(f"a config is passed as text, not as {text!r}", hint="Read the file first.")
        lines = parse_lines(text, source)
        new: dict[str, Component] = {}
        for line in (line for line in lines if line.kind == "component"):
            if (name := name_on(line)) in new:
                raise line.error(f"the component {name!r} is defined twice")
            new[name] = component_types.from_config(line, self._rng)
        nodes = parse_nodes(line for line in lines if line.kind != "component")
        kept = {name: node for name, node in self._nodes.items() if name not in nodes}
        self._replace(kept | nodes, self._components | new, source)

    def _leaves(self) -> list[Component]:
        return [leaf for component in self._components.values() for leaf in component.leaves()]

    def _node_lines(self, with_dims: bool = False) -> list[str]:
        return [node_line(node, self._dims if with_dims else None) for node in self._nodes.values()]

    @property
    def inputs(self) -> dict[str, int]:
        """The dimension of each input node."""
        return {name: self._dims[name] for name, node in self._nodes.items() if isinstance(node, InputNode)}

    @property
    def outputs(self) -> dict[str, int]:
        """The dimension of each output node."""
        return {name: self._dims[name] for name, node in self._nodes.items() if isinstance(node, OutputNode)}

    @property
    def modulus(self) -> int:
        """The period in time of its `Round` and `Switch` descriptors. `compute` cuts chunks at multiples of it."""
        read = (node.input for node in self._nodes.values() if isinstance(node, ComponentNode | OutputNode))
        return math.lcm(*map(modulus_of, read))

    @property
    @entry_point
    def context(self) -> tuple[int, int]:
        """The frames of `input` that a frame of `output` needs before it and after it."""
        return self._context("output")

    def _context(self, output: str) -> tuple[int, int]:
        expect_node("input", self.inputs, "input")
        if output not in self._nodes or isinstance(self._nodes[output], InputNode):
            nearest = similar_names(str(output), (x for x in self._nodes if x not in self.inputs), most=3)
            raise GraphError(
                f"the network computes no node named {output!r}; its outputs are {', '.join(map(repr, self.outputs))}",
                hint=f"Did you mean {' or '.join(map(repr, nearest))}?" if nearest else "",
            )
        return self._remembered(("context", output), lambda: measure_context(self._steps, output, self.modulus))

    # Parameters and files

    def _bring_home(self) -> None:
        bring_home(named_arrays(self._components).values())

    def parameter_vector(self) -> Array:
        """A copy of all learned numbers, in Kaldi's order: by component, with each matrix by rows and then its bias."""
        self._bring_home()
        return np.concatenate([np.zeros(0, FLOAT32), *(x.reshape(-1) for x in named_arrays(self._components).values())])

    @entry_point
    def set_parameter_vector(self, vector: Any) -> None:
        """Overwrite all learned numbers, given in the order of `parameter_vector`."""
        arrays, values = list(named_arrays(self._components).values()), dense_array(vector)
        ends = np.cumsum([0, *(array.size for array in arrays)])
        if values.shape != (ends[-1],) or values.dtype.kind not in "fiu":
            raise DataError(f"the network has {ends[-1]} parameters, and got {values.dtype} of shape {values.shape}")
        for array, begin, end in zip(arrays, ends, ends[1:], strict=False):
            store_of(array).write(values[begin:end].reshape(array.shape))

    @entry_point
    def update_from(self, model: Function) -> None:
        """Take the parameters, by name, from a copy of `as_function`'s result, such as one that was loaded."""
        if not isinstance(model, Function):
            raise ArgumentError(f"update_from needs a Function, not {type(model).__name__}")
        arrays = named_arrays(self._components)
        found = [(x, arrays[x.name]) for x in model.parameters if x.name in arrays]
        if not found or len({x.name for x, _ in found}) < len(found):
            raise GraphError(f"the model has {'several copies' if found else 'none'} of this network's parameters")
        for parameter, array in found:
            if parameter.shape != array.shape:
                raise GraphError(f"{parameter!r} does not have the shape {array.shape} that it has in this network")
        for parameter, array in found:
            store_of(array).write(parameter.value)

    @entry_point
    def save(self, path: str | os.PathLike[str], binary: bool = True) -> None:
        """Write a raw model for Kaldi or, if this was loaded from a `.mdl`, one with the same transition model."""
        files.write_model(self._model_file(), path, binary)

    def _model_file(self) -> files.ModelFile:
        for node in self._nodes.values():
            if isinstance(node, ComponentNode | OutputNode) and (reason := beyond_kaldi(node.input)):
                raise UnsupportedError(f"Kaldi could not compute the node {node.name!r}: {reason}")
        self._bring_home()
        acoustic = self._acoustic
        if acoustic is not None:
            left, right = self.context
            acoustic = replace(acoustic, left_context=left, right_context=right)
        return files.ModelFile(self._node_lines(), self._components, acoustic)

    # Running

    @entry_point
    def compile(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        training: bool = True,
        min_deriv_time: int | None = None,
        max_deriv_time: int | None = None,
    ) -> Computation:
        """Prepare to compute some outputs from some inputs, each named with its rows of indexes (n, t, x).

        Only the frames that the outputs depend on are computed. Without `training`, batch normalisation and dropout
        are in test mode. Derivatives stop at every node's frames outside the two limits.
        """
        given, wanted = checked_indexes(inputs, self.inputs, "input"), checked_indexes(outputs, self.outputs, "output")
        times = (
            -math.inf if min_deriv_time is None else whole_number(min_deriv_time, "min_deriv_time"),
            math.inf if max_deriv_time is None else whole_number(max_deriv_time, "max_deriv_time"),
        )
        plan = self._plan(given, wanted, times)
        programs = self._remembered(
            (plan.wires, tuple(wanted), bool(training)),
            lambda: Programs(self._graph(plan, bool(training), records=False), list(wanted)),
        )
        shapes = ({name: (len(rows), self._dims[name]) for name, rows in each.items()} for each in (given, wanted))
        return Computation(plan, programs, next(shapes), next(shapes), self._rng)

    def _plan(self, given: Mapping[str, Array], wanted: Mapping[str, Array], times: tuple[float, float]) -> Plan:
        def plan() -> Plan:
            if not wanted:
                raise ArgumentError("a request needs at least one output")
            for name, rows in given.items():
                if len(np.unique(rows, axis=0)) < len(rows):
                    raise ArgumentError(f"the input {name!r} is given twice at the same index")
            return Plan(groups_for(self._steps, list(wanted)), given, wanted, times)

        request = tuple((name, rows.tobytes()) for name, rows in (*given.items(), *wanted.items()))
        return self._remembered((request, times), plan)

    def _graph(self, plan: Plan, training: bool, records: bool) -> RequestGraph:
        return RequestGraph(self._steps, plan.wires, self._weights, training, records)

    @entry_point
    def compute(
        self,
        feats: Any,
        ivector: Any = None,
        online_ivectors: Any = None,
        online_ivector_period: int | None = None,
        frame_subsampling_factor: int = 1,
        extra_left_context: int = 0,
        frames_per_chunk: int | None = None,
        *,
        extra_right_context: int = 0,
        extra_left_context_initial: int = -1,
        extra_right_context_final: int = -1,
        use_priors: bool = False,
        acoustic_scale: float = 1.0,
        apply_exp: bool = False,
        output: str = "output",
        out: Array | None = None,
    ) -> Array:
        """What `nnet3-compute` gives for one utterance, with the options of the same names.

        `frames_per_chunk` defaults to 50, as there. `output` may name any node, and `out` is an array to fill.
        """
        margins = Margins.around(
            self._context(output),
            extra_left_context,
            extra_right_context,
            extra_left_context_initial,
            extra_right_context_final,
        )
        period = whole_number(frame_subsampling_factor, "frame_subsampling_factor", 1)
        features = as_matrix(feats, "the features", None, self.inputs["input"])
        ivector_for = ivector_source(self.inputs.get(IVECTOR), ivector, online_ivectors, online_ivector_period)
        if others := sorted(self.inputs.keys() - {"input", IVECTOR}):
            raise UnsupportedError(f"compute cannot supply the input {others[0]!r}", hint="Use compile or as_function.")
        if use_priors and self._acoustic is None:
            raise ArgumentError("use_priors needs a network that was loaded from a .mdl file, and this one is raw")
        if use_priors and self._acoustic is not None and not self._acoustic.priors.size:
            raise ArgumentError("use_priors needs priors, and this model has none", hint="Chain models need none.")
        size = whole_number(_DEFAULT_CHUNK if frames_per_chunk is None else frames_per_chunk, "frames_per_chunk", 1)
        unit = math.lcm(period, self.modulus)
        frames = len(features)
        if online_ivectors is None and self._remembered(
            ("free", output, unit), partial(ignores_chunks, self._steps, output, unit)
        ):
            # Short chunks would only compute their margins over and over.
            size, frames = FRAMES_AT_ONCE, frames + -frames % (OUTPUTS_ROUNDED_TO * period)
        chunks = chunks_of(frames, period, size + -size % unit, margins)
        shape = -(-len(features) // period), self._dims[output]
        if out is not None and (getattr(out, "shape", None) != shape or out.dtype != FLOAT32):
            raise ArgumentError(f"out must be an array of float32 with shape {shape}")
        result = np.empty(shape, FLOAT32) if out is None else out
        evaluate(features, chunks, period, partial(self._evaluator, output), ivector_for, result)
        if use_priors and self._acoustic is not None:
            with np.errstate(divide="ignore"):
                result -= np.log(as_matrix([self._acoustic.priors], "the priors", 1, self._dims[output]))
        if (scale := real_number(acoustic_scale, "acoustic_scale")) != 1:
            result *= scale
        with np.errstate(over="ignore"):
            return np.exp(result, out=result) if apply_exp else result

    def _evaluator(self, output: str, framing: Framing) -> ChunkEvaluator:
        return self._remembered(
            (output, framing), lambda: ChunkEvaluator(UtteranceGraph(self._steps, output, self._weights, framing))
        )

    @entry_point
    def as_function(
        self,
        frame_subsampling_factor: int = 1,
        extra_left_context: int = 0,
        extra_right_context: int = 0,
        output: str = "output",
    ) -> Function:
        """An ordinary Plait model that gives what `compute` does with the whole utterance as one chunk.

        Its arguments are the sequence `input` and, if the network has one, an `ivector` for each utterance. Its
        parameters are this network's own, so `save` writes what training has made of them. Batch normalisation and
        dropout stay in test mode, and derivatives are exact: nothing clips them. A frame that is not computable, as
        when an utterance is too short to pool, is NaN. `output` may name any node.
        """
        left, right, _, _ = Margins.around(self._context(output), extra_left_context, extra_right_context)
        period = whole_number(frame_subsampling_factor, "frame_subsampling_factor", 1)
        graph = UtteranceGraph(self._steps, output, self._weights, Framing(period, left, right, is_padded=False))
        return ops.alias(chosen(graph.mask, graph.output, math.nan), output)


@entry_point
def load(path: str | os.PathLike[str]) -> Network:
    """Read a raw model or a `.mdl`, in text or binary form."""
    return network_of(files.read_model(path), os.fspath(path))


def network_of(model: files.ModelFile, source: str, seed: int = 0) -> Network:
    network = Network(seed)
    lines = [line if isinstance(line, ConfigLine) else ConfigLine(line, source) for line in model.node_lines]
    network._replace(parse_nodes(lines), model.components, source)
    network._acoustic = model.acoustic
    return network


@entry_point
def from_config(text: str, seed: int | None = 0) -> Network:
    """Build a network from the text of a config. The seed decides its initial parameters and its dropout masks."""
    network = Network(seed)
    network.read_config(text)
    return network
