"""The layout of a version 1 file: a list of nodes, their connections, and the groups of roots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plait._src.base.errors import UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.formats.codes import Op
from plait._src.formats.legacy.formulas import FORMULAS
from plait._src.formats.legacy.stream import Reader, Writer, encode_text

MAGIC = encode_text("BCN")
OLDEST_VERSION, NEWEST_VERSION = 7, 31
_PRECISIONS = {"float": FLOAT32, "double": FLOAT64}
_GROUPS = ("Feature", "Label", "Criterion", "Eval", "Output", "Pair")
_ROOT_GROUPS = ("Criterion", "Eval", "Output")


class Field(NamedTuple):
    """A value in a node's payload, which files hold from version `since`. `kind` may be a list of repeated fields."""

    name: str
    kind: str | Sequence[Field]
    since: int = 0
    default: Any = 0
    when: Callable[[dict[str, Any], int], bool] | None = None


SAME_NAME = """
    Abs Acos Asin Asinh Assign Atan Atanh ClassificationError Clip CosDistance CosDistanceWithNegativeSamples Cosh
    CrossEntropyWithSoftmax ElementTimes Equal Exp Floor Gather GatherPacked Greater GreaterEqual Hardmax LabelsToGraph
    LambdaRank Less LessEqual Log Logistic LogPlus LogSoftmax Minus Negate NotEqual PackedIndex Pass Plus Pow Reciprocal
    ReconcileDynamicAxis ScatterPacked Sigmoid Sin Sinh Softmax Sqrt StableSigmoid StopGradient StraightThrough Tan Tanh
    ToSequenceLike
""".split()  # noqa: SIM905
PLAIN = {name: Op[name] for name in SAME_NAME} | {
    "Cosine": Op.Cos,
    "DiagTimes": Op.ElementTimes,
    "ExponentialLinearUnit": Op.ELU,
    "If": Op.Select,
    "NDCG1Eval": Op.NDCG,
    "RectifiedLinear": Op.ReLU,
    "SquareError": Op.SquaredError,
    "SumElements": Op.SumAll,
    "ToBatchAxisNode": Op.ToBatch,
    "UnpackBatchAxis": Op.UnpackBatch,
}
"""The nodes that are a primitive without attributes."""
_SWAPPED = Op.ClassificationError, Op.CrossEntropyWithSoftmax, Op.GatherPacked, Op.LambdaRank, Op.Logistic, Op.NDCG
INPUT_ORDERS: dict[Op | None, tuple[int, ...]] = {
    **dict.fromkeys([*_SWAPPED, Op.OptimizedRNNStack], (1, 0)),
    Op.Clip: (2, 0, 1),
    Op.ScatterPacked: (2, 1, 0),
}
"""For the first inputs of a primitive, their positions in its node."""
_FORMER_NAMES = {
    **dict.fromkeys(("ColumnElementTimes", "RowElementTimes", "Scale"), "ElementTimes"),
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RowSlice": "Slice",
    "Transpose": "TransposeDimensions",
}
INCOMPLETE = ("Cast", "ConstantOp", "OneHot", "Padding", "RandomDistribution", "TopK")
"""CNTK exports these without their settings, so nothing can read them."""

_INPUT = [
    Field("rows", "Q"),
    Field("columns", "Q"),
    Field("shape", "shape"),
    Field("axis_count", "I", 8, 1),
    Field("axis", "text", 8, ""),
    Field("rate", "f", 10),
]
_RANDOM = [Field("rngSeed", "Q", 16), Field("rngOffset", "Q", 16)]
_DELAY = [Field("offset", "i"), Field("shape", "shape", default=()), Field("initial", "real")]
_TIMES = [Field("outputRank", "Q"), Field("inferInputRankToMap", "i", 12, -1)]
_STATISTIC = [Field("is_computed", "?"), Field("value", "matrix")]
_SAMPLE = [Field("allowDuplicates", "?"), Field("numSamples", "Q"), *_RANDOM]
_WINDOW = [
    *(Field(name, "shape") for name in ("window", "maps", "strides")),
    *(Field(name, "?*") for name in ("sharing", "autoPadding")),
    *(Field(name, "shape") for name in ("lowerPad", "upperPad")),
    Field("pooling", "i"),
    Field("is_planar", "i", default=1),
    Field("maxTempMemSizeInSamples", "Q"),
    Field("transpose", "?", 9, False),
    Field("outputShape", "shape", 20, (0,)),
    Field("ceilOutDim", "?", 21, False),
    Field("includePad", "?", 23, False),
]
_CONVOLUTION = [*_WINDOW, Field("is_flattened", "?"), Field("dilation", "shape", 18, (1,))]
_OLD_POOLING = [Field("width", "I"), Field("is_planar", "I"), *(Field(x, "Q") for x in ("height", "across", "down"))]
PAYLOADS: dict[str, Sequence[Field]] = {
    **dict.fromkeys([*PLAIN, *FORMULAS, "DynamicAxis", "OutputMultiplexer"], ()),
    "AveragePooling": _OLD_POOLING,
    "BatchNormalization": [
        Field("spatial", "?"),
        Field("normalizationTimeConstant", "d"),
        Field("blendTimeConstant", "d"),
        Field("is_planar", "i", default=1),
        Field("count", "Q", when=lambda _, version: version != 19),
        Field("is_new", "?", when=lambda _, version: version == 19),
        Field("epsilon", "d"),
        Field("avoids_cudnn", "?"),
    ],
    "Convolution": _CONVOLUTION,
    "ConvolutionSequenceShape": _CONVOLUTION,
    "Crop": [Field("x", "d"), Field("y", "d")],
    "Dropout": _RANDOM,
    "EditDistanceError": [
        *(Field(f"{edit}Penalty", "f") for edit in ("Substitution", "Deletion", "Insertion")),
        Field("SquashInputs", "?"),
        Field("TokensToIgnore", "Q*"),
    ],
    "EyeLikeOp": [Field("OutputSparse", "?")],
    "ForwardBackward": [Field("DelayConstraint", "i"), Field("BlankTokenId", "Q")],
    "FutureValue": _DELAY,
    "InputValue": _INPUT,
    "InvStdDev": _STATISTIC,
    "LearnableParameter": [Field("rate", "f"), Field("shape", "shape"), Field("value", "matrix")],
    "MaxPooling": _OLD_POOLING,
    "MaxUnpooling": _WINDOW,
    "Mean": _STATISTIC,
    "OptimizedRNNStack": [
        *(Field(name, "Q") for name in ("bidirectional", "numLayers", "hiddenSize")),
        Field("recurrentOp", "text"),
        Field("axis", "i", 14, -1),
    ],
    "PastValue": _DELAY,
    "Pooling": _WINDOW,
    "RandomSample": _SAMPLE,
    "RandomSampleInclusionFrequency": _SAMPLE,
    "ReduceElements": [
        Field("axes", [Field("axis", "i")], 27),
        Field("reductionOpName", "text"),
        Field("reductionKeepDimensions", "?", 24, None),
    ],
    "Reshape": [Field("begin", "i"), Field("end", "i"), Field("shape", "shape")],
    "ROIPooling": [
        Field("roiOutputShape", "shape"),
        Field("pooling", "i", 26, 1),
        Field("spatialScale", "d", 26, None),
    ],
    "RowRepeat": [Field("count", "Q")],
    "RowStack": [Field("axis", "i")],
    "Slice": [
        Field("ranges", [Field("begin", "q"), Field("size", "q"), Field("axis", "i"), Field("step", "i", 27, 1)], 22)
    ],
    "SparseInputValue": _INPUT,
    "Times": _TIMES,
    "ToSequence": [Field("axis", "text")],
    "Trace": [
        *(Field("say", "text"), Field("logFirst", "Q"), Field("logFrequency", "Q"), Field("logGradientToo", "?")),
        *(Field("is_category", "?"), Field("labelMappingFile", "text"), Field("is_sparse", "?")),
        Field("transpose", "?"),
        *(Field(f"punctuation{n}", "bytes") for n in range(8)),
        *(Field("onlyUpToRow", "Q"), Field("onlyUpToT", "Q")),
    ],
    "TransposeDimensions": [
        Field("first", "i"),
        Field("second", "i"),
        Field("order", "Q*", 25, (), lambda payload, _: payload["first"] == payload["second"] == 0),
    ],
    "TransposeTimes": _TIMES,
    "UnpackSequence": [Field("sequenceUnpackPaddingValue", "real"), Field("sequenceUnpackSuppressMaskOutput", "?")],
    "Where": [Field("axis", "text", 11, "WhereNodeAxis")],
}
"""A payload has no length, so a file can be read only if all its kinds of node are here."""


@dataclass
class LegacyNode:
    kind: str
    name: str
    dtype: DType
    payload: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


@dataclass
class Network:
    nodes: dict[str, LegacyNode]
    roots: list[str]
    """The nodes that are marked as outputs or criteria. Any node that nothing reads is an output too."""
    version: int = NEWEST_VERSION
    groups: dict[str, list[str]] = field(default_factory=dict)
    """The nodes that have each role: Feature, Label, Criterion, Eval and Output."""


def read_network(data: bytes) -> Network:
    stream = Reader(data)
    stream.expect("BCN")
    version = stream.read("Q") if stream.at("BVersion") else 1
    if not OLDEST_VERSION <= version <= NEWEST_VERSION:
        raise UnsupportedError(
            f"it is a legacy model of revision {version}, and Plait reads {OLDEST_VERSION} to {NEWEST_VERSION}",
            hint="Load it with CNTK 2.7, and save it again." * (version < OLDEST_VERSION),
        )
    stream.expect("EVersion")
    count = stream.read("Q")
    stream.expect("BNodeList")
    network = Network({node.name: node for node in (_read_node(stream, version) for _ in range(count))}, [], version)
    stream.expect("ENodeList")
    stream.expect("BRelation")
    for _ in range(count):
        node = network.nodes[stream.read("text")]
        node.inputs = _read_names(stream)
    stream.expect("ERelation")
    stream.expect("BRootNodes")
    for group in _GROUPS:
        if stream.at(f"B{group}Nodes"):
            network.groups[group] = _read_names(stream)
            network.roots += network.groups[group] * (group in _ROOT_GROUPS)
            stream.expect(f"E{group}Nodes")
    stream.expect("ERootNodes")
    stream.expect("ECN")
    return network


def _read_names(stream: Reader) -> list[str]:
    return [stream.read("text") for _ in range(stream.read("Q"))]


def _read_node(stream: Reader, version: int) -> LegacyNode:
    precision, kind, name = (stream.read("text") for _ in range(3))
    if precision == "half":
        raise UnsupportedError("it uses float16, and Plait computes in float32 and float64")
    if precision not in _PRECISIONS or not (kind.isascii() and kind.isidentifier()):
        raise damaged("a node does not begin with its precision and its operation")
    if (kind := _FORMER_NAMES.get(kind, kind)) in INCOMPLETE:
        raise UnsupportedError(
            f"it uses {kind}, whose settings the legacy format does not record", hint="Save the model with save."
        )
    if kind not in PAYLOADS:
        raise UnsupportedError(f"it uses the legacy operation {kind[:80]}, which is not supported")
    stream.precision = _PRECISIONS[precision]
    return LegacyNode(kind, name, stream.precision, _read_fields(stream, PAYLOADS[kind], version))


def _read_fields(stream: Reader, fields: Sequence[Field], version: int) -> dict[str, Any]:
    payload: dict[str, Any] = {}
    for name, kind, since, default, when in fields:
        if isinstance(kind, str):
            is_stored = version >= since and (when is None or when(payload, version))
            payload[name] = stream.read(kind) if is_stored else default
        else:
            count = stream.read("I") if version >= since else 1
            payload[name] = [_read_fields(stream, kind, version) for _ in range(count)]
    return payload


def write_network(network: Network) -> list[bytes]:
    stream = Writer()
    stream.write("text", "BCN", "BVersion")
    stream.write("Q", network.version)
    stream.write("text", "EVersion")
    stream.write("Q", len(network.nodes))
    stream.write("text", "BNodeList")
    for node in network.nodes.values():
        stream.precision = node.dtype
        stream.write("text", "double" if node.dtype == FLOAT64 else "float", node.kind, node.name)
        _write_fields(stream, PAYLOADS[node.kind], node.payload, network.version)
    stream.write("text", "ENodeList", "BRelation")
    for node in network.nodes.values():
        stream.write("text", node.name)
        _write_names(stream, node.inputs)
    stream.write("text", "ERelation", "BRootNodes")
    for group in _GROUPS[:-1]:
        stream.write("text", f"B{group}Nodes")
        _write_names(stream, network.roots if group == "Output" else [])
        stream.write("text", f"E{group}Nodes")
    stream.write("text", "ERootNodes", "ECN")
    return stream.pieces


def _write_names(stream: Writer, names: Sequence[str]) -> None:
    stream.write("Q", len(names))
    stream.write("text", *names)


def _write_fields(stream: Writer, fields: Sequence[Field], payload: dict[str, Any], version: int) -> None:
    for name, kind, since, default, when in fields:
        if not isinstance(kind, str):
            stream.write("I", *[len(payload[name])] * (version >= since))
            for item in payload[name]:
                _write_fields(stream, kind, item, version)
        elif version >= since and (when is None or when(payload, version)):
            stream.write(kind, payload.get(name, default))
