"""An nnet3 network: its nodes and components, and all that can be done with them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, DataError, GraphError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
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
    """One of Kaldi's nnet3 networks: its nodes and components, and a `.mdl` file's transition model and priors.

    `load` and `from_config` make one. `compute` runs it on an utterance, `as_function` makes it a Plait model to train
    or export, and `compile` gives Kaldi's own forward and backward passes.

    Args:
        seed: It decides the first parameters and the dropout masks of a network made directly, which is empty until
            `read_config`. None gives other ones each time.
    """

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
        """Add or replace nodes and components. After an error, the network is as it was.

        Args:
            text: The lines of a config, and not a file's name.
            source: What messages call that text, such as the name of its file.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=1
            ...     output-node name=output input=Sum(Offset(input, -1), input)''')
            >>> net.read_config("output-node name=wide input=Append(input, Offset(input, 1))")
            >>> net.outputs
            {'output': 1, 'wide': 2}
        """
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
        """The dimension of each input node, by name."""
        return {name: self._dims[name] for name, node in self._nodes.items() if isinstance(node, InputNode)}

    @property
    def outputs(self) -> dict[str, int]:
        """The dimension of each output node, by name."""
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
        """A copy of all learned numbers, in Kaldi's order: by component, with each matrix by rows and then its bias.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=2
            ...     component name=final type=AffineComponent input-dim=2 output-dim=1
            ...     component-node name=final component=final input=input
            ...     output-node name=output input=final''')
            >>> net.parameter_vector().shape  # Two weights and a bias
            (3,)
        """
        self._bring_home()
        return np.concatenate([np.zeros(0, FLOAT32), *(x.reshape(-1) for x in named_arrays(self._components).values())])

    @entry_point
    def set_parameter_vector(self, vector: ArrayLike) -> None:
        """Overwrite all learned numbers with those of `vector`, which is in the order of `parameter_vector`.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=2
            ...     component name=final type=AffineComponent input-dim=2 output-dim=1
            ...     component-node name=final component=final input=input
            ...     output-node name=output input=final''')
            >>> net.set_parameter_vector([10, 1, 0.5])
            >>> net.compute([[2, 3]]).tolist()
            [[23.5]]
        """
        arrays, values = list(named_arrays(self._components).values()), dense_array(vector)
        ends = np.cumsum([0, *(array.size for array in arrays)])
        if values.shape != (ends[-1],) or values.dtype.kind not in "fiu":
            raise DataError(f"the network has {ends[-1]} parameters, and got {values.dtype} of shape {values.shape}")
        for array, begin, end in zip(arrays, ends, ends[1:], strict=False):
            store_of(array).write(values[begin:end].reshape(array.shape))

    @entry_point
    def update_from(self, model: Function) -> None:
        """Take the parameters, by name, from `model`: a copy of `as_function`'s result, such as one that was loaded.

        That result itself needs no such call, since its parameters are the network's own. Those that `model` lacks
        stay as they are.
        """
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
    def save(self, path: FilePath, binary: bool = True) -> None:
        """Write a raw model for Kaldi or, if this was loaded from a `.mdl`, one with the same transition model.

        Args:
            path: The file, which is replaced only once all is written.
            binary: If False, it is in Kaldi's text form, with enough digits to lose nothing.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=1
            ...     output-node name=output input=Sum(Offset(input, -1), input)''')
            >>> net.save("final.raw", binary=False)
            >>> kaldi.load("final.raw").context
            (1, 0)
        """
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
        inputs: Mapping[str, ArrayLike],
        outputs: Mapping[str, ArrayLike],
        training: bool = True,
        min_deriv_time: int | None = None,
        max_deriv_time: int | None = None,
    ) -> Computation:
        """Prepare the forward and backward passes for some frames, and only those that the outputs depend on.

        Args:
            inputs: For each input node's name, the index (n, t, x) of each row that will be given, in any order. `n`
                numbers the sequences, `t` is the time, and `x` is usually 0.
            outputs: Likewise, the rows that are wanted of each output node.
            training: If False, batch normalisation and dropout are in test mode.
            min_deriv_time, max_deriv_time: Derivatives stop at every node's frames outside these times. None sets no
                limit.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=1
            ...     output-node name=output input=Sum(Offset(input, -1), input)''')
            >>> run = net.compile({"input": [(0, t, 0) for t in range(3)]}, {"output": [(0, 2, 0)]})
            >>> run.forward({"input": [[1], [2], [4]]})["output"].tolist()
            [[6.0]]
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
        feats: ArrayLike,
        ivector: ArrayLike | None = None,
        online_ivectors: ArrayLike | None = None,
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

        The first and last frames are repeated for the context that the network needs.

        Args:
            feats: A matrix with a row for each frame, for the node "input".
            ivector: One i-vector for the whole utterance, if the network takes them.
            online_ivectors: In its place, a matrix of i-vectors. Each chunk gets the one for its middle.
            online_ivector_period: The frames from one of those rows to the next. Without them it is not read.
            frame_subsampling_factor: Give the output for one frame in this many. A model does not record it, and
                chain models need 3.
            extra_left_context, extra_right_context: Frames to give each chunk, before and after it, beyond those that
                the network needs. They warm up a recurrence.
            frames_per_chunk: The frames of input that are computed together, on which recurrent and pooling networks
                depend. None is 50.
            extra_left_context_initial, extra_right_context_final: The extra frames before the first chunk, and after
                the last. With -1, they are as for the other chunks.
            use_priors: Whether to subtract the logarithms of a `.mdl` file's priors.
            acoustic_scale: A factor on the output, applied after that.
            apply_exp: Whether to exponentiate the output, last of all.
            output: The node to compute. It may be any but an input, such as a bottleneck.
            out: An array of float32, of the result's shape, to fill and return.

        Returns:
            A matrix of float32, with a row for each frame that subsampling keeps.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=1
            ...     output-node name=output input=Sum(Offset(input, -1), input)''')
            >>> net.compute([[1], [2], [4]]).tolist()
            [[2.0], [3.0], [6.0]]
            >>> net.compute([[1], [2], [4]], frame_subsampling_factor=2).tolist()
            [[2.0], [6.0]]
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
        when an utterance is too short to pool, is NaN.

        Args:
            frame_subsampling_factor: Give the output for one frame in this many. Chain models need 3.
            extra_left_context, extra_right_context: Further copies of the first and the last frame to put around the
                utterance, beyond those that the network needs.
            output: The node to compute. It may be any but an input.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=1
            ...     output-node name=output input=Sum(Offset(input, -1), input)''')
            >>> model = net.as_function()
            >>> [scores.ravel().tolist() for scores in model.eval([[[1], [2], [4]], [[5]]])]
            [[2.0, 3.0, 6.0], [10.0]]
        """
        left, right, _, _ = Margins.around(self._context(output), extra_left_context, extra_right_context)
        period = whole_number(frame_subsampling_factor, "frame_subsampling_factor", 1)
        graph = UtteranceGraph(self._steps, output, self._weights, Framing(period, left, right, is_padded=False))
        return ops.alias(chosen(graph.mask, graph.output, math.nan), output)


@entry_point
def load(path: FilePath) -> Network:
    """Read the raw model or the `.mdl` file at `path`, in text or binary form.

    The path may end in an offset, as in "models.ark:12". A command, such as `gunzip -c final.mdl.gz |`, is refused.

    Example:
        >>> from plait import kaldi
        >>> net = kaldi.from_config('''
        ...     input-node name=input dim=1
        ...     output-node name=output input=Sum(Offset(input, -1), input)''')
        >>> net.save("final.raw")
        >>> kaldi.load("final.raw").compute([[1], [2]]).tolist()
        [[2.0], [3.0]]
    """
    return network_of(files.read_model(path), os.fspath(path))


def network_of(model: files.ModelFile, source: str, seed: int = 0) -> Network:
    network = Network(seed)
    lines = [line if isinstance(line, ConfigLine) else ConfigLine(line, source) for line in model.node_lines]
    network._replace(parse_nodes(lines), model.components, source)
    network._acoustic = model.acoustic
    return network


@entry_point
def from_config(text: str, seed: int | None = 0) -> Network:
    """Build a network from the lines of one of Kaldi's configs. An xconfig must first be converted by Kaldi.

    Args:
        text: The lines, and not a file's name.
        seed: It decides the first parameters and the dropout masks. None gives other ones each time.

    Example:
        >>> from plait import kaldi
        >>> net = kaldi.from_config('''
        ...     input-node name=input dim=2
        ...     component name=final type=AffineComponent input-dim=2 output-dim=1
        ...     component-node name=final component=final input=input
        ...     output-node name=output input=final''')
        >>> net.inputs, net.outputs, net.context
        ({'input': 2}, {'output': 1}, (0, 0))
    """
    network = Network(seed)
    network.read_config(text)
    return network
