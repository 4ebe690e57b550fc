"""Greedy and beam decoders, made by feeding a trained network its own choices.

Each is an ordinary graph, so a whole minibatch is decoded in one compiled loop.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import GraphError
from plait._src.cntk.brainscript.descriptions import Description
from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.editing import copy_graph, relink
from plait._src.cntk.brainscript.library.models import Model, as_model, edited
from plait._src.cntk.brainscript.library.nodes import Call, function
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.traversal import postorder
from plait._src.model import ops
from plait._src.model.graph.cloning import CloneMethod
from plait._src.model.graph.facts import known_axes, known_dtype, operands_of, operation_behind
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Kind, Variable, new_variable
from plait._src.model.ops import sequence
from plait._src.model.ops.softmaxes import Hardmax

MOST_HYPOTHESES = 200
_IMPOSSIBLE, _TAKEN = -1e30, -1e37


def _outputs(network: Network, decoded: Any, call: Call) -> list[Variable]:
    results = {"inputsOut": network["inputSequence"], "labelsOut": network["labelSequence"], "decodeOut": decoded}
    outputs = [ops.alias(x, name).output for name, x in results.items()]
    call.context.descriptions.update({x: Description("Pass") for x in outputs})
    call.context.roles.update({x: ["output"] for x in outputs})
    return outputs


@function("_GreedySequenceDecoderFrom")
def greedy_decoder(call: Call, model: Any) -> Model:
    network = as_model(model, call.site).network
    outputs = _outputs(network, ops.hardmax(network["z"]), call)
    feedback = {network["decoderHistoryHook"]: network["decoderHistoryFromOutput"]}
    return Model(edited(network, feedback, outputs, call.context), call)


@function("_BeamSearchSequenceDecoderFrom")
def beam_decoder(call: Call, model: Any, beamDepth: Size, *, endToken: Size | None = None) -> Model:
    """The decoder's values get a further axis, with a row for each hypothesis.

    One that has reached `endToken` repeats it at no cost.
    """
    if not 1 <= beamDepth <= MOST_HYPOTHESES:
        raise call.site.error(f"beamDepth is {beamDepth}, but it must be from 1 to {MOST_HYPOTHESES}")
    trained = as_model(model, call.site).network
    copies = copy_graph(trained.roots, CloneMethod.share)
    call.context.describe_copies(copies)
    network = Network([copies[x] for x in trained.roots], {}, call.context.descriptions)
    z, history, reorder = network["z"], network["decoderHistoryHook"], network["beamSearchReorderHook"]
    variables = postorder(network.roots, operands_of)

    vocabulary = z.shape[-1]
    if endToken is not None and endToken >= vocabulary:
        raise call.site.error(f"endToken is {endToken}, and the tokens are numbered from 0 to {vocabulary - 1}")
    scores, totals, chosen = (_unknown((beamDepth, size), z) for size in (vocabulary, 1, vocabulary))
    gains = ops.log_softmax(scores)
    if endToken is not None:
        has_ended = sequence.past_value(ops.slice(chosen, -1, endToken, endToken + 1))
        only_end = Constant(np.where(np.arange(vocabulary) == endToken, 0, _IMPOSSIBLE), dtype=z.dtype)
        gains = ops.element_select(has_ended, only_end, gains)
    start = Constant(np.where(np.arange(beamDepth)[:, None], _IMPOSSIBLE, 0), dtype=z.dtype)
    tokens, parents, best = _best_extensions(gains + sequence.past_value(totals, start), beamDepth)
    rows = Constant(0, (beamDepth, 1), z.dtype)
    links = {scores: (z + rows).output, totals: best, chosen: tokens, **_feedback(network, history, tokens)}
    for reader in variables:
        if (
            reorder in (operands := operands_of(reader))
            and len(states := [x for x in operands if x is not reorder]) == 1
        ):
            links[reader] = ops.times(parents, states[0] + rows).output

    survivor = _unknown((beamDepth,), z)
    links[survivor] = sequence.future_value(
        ops.times(survivor, parents), Constant(np.eye(beamDepth)[0], dtype=z.dtype)
    ).output
    outputs = _outputs(network, ops.times(links[survivor], tokens), call)
    relink(postorder([*variables, *outputs, *links.values()], operands_of), links, outputs)
    inputs = {
        role: [x for x in trained.roles[role] if x in network.inputs_of(outputs)] for role in ("feature", "label")
    }
    return Model(Network(outputs, inputs | {"output": outputs}, call.context.descriptions), call)


def _unknown(shape: tuple[int, ...], like: Variable) -> Variable:
    return new_variable(Kind.PLACEHOLDER, "", shape, known_dtype(like), known_axes(like))


def _best_extensions(totals: Any, count: int) -> tuple[Variable, Variable, Variable]:
    """Of each (hypothesis, token), the best `count`: their tokens and their parents, one-hot, and their totals."""
    tokens, parents, best = [], [], []
    for _ in range(count):
        chosen = ops.hardmax(totals)
        tokens.append(ops.reduce_sum(chosen, -2))
        parents.append(ops.swapaxes(ops.reduce_sum(chosen, -1), -2, -1))
        best.append(ops.reduce_max(totals, (-2, -1)))
        totals = ops.element_select(chosen, _TAKEN, totals)
    first, second, third = (ops.splice(*rows, axis=-2).output for rows in (tokens, parents, best))
    return first, second, third


def _feedback(network: Network, history: Variable, tokens: Variable) -> dict[Variable, Variable]:
    """The links that pass the chosen tokens to the next step, through the embedding if the network has one."""
    z, greedy = network["z"], network.find("decoderHistoryFromOutput")
    for x in postorder([greedy] if greedy else [], lambda x: () if x is z else operands_of(x)):
        if greedy and isinstance(operation_behind(x), Hardmax):
            return {x: tokens, history: tokens if x is greedy else greedy}
    if history.shape[-1] != z.shape[-1]:
        raise GraphError(
            f"decoderHistoryHook has {history.shape[-1]} elements, so it cannot take one of {z.shape[-1]} tokens",
            hint="Define decoderHistoryFromOutput as the embedding of Hardmax(z).",
        )
    return {history: tokens}
