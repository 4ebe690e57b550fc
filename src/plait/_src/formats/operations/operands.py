"""How many inputs each stored operation has. Python's signatures see to this for a network that is built in code."""

from __future__ import annotations

import sys
from collections.abc import Container

from plait._src.base.files import damaged
from plait._src.formats.codes import Op
from plait._src.formats.records import FunctionRecord

_SEVERAL = range(1, sys.maxsize)
_NAMES: dict[Container[int], str] = {
    (0, 1): "RandomDistribution",
    (1, 2): "Exact ToSequence",
    (2,): """
        Assign Convolution ConvolutionSequenceShape CosDistance CrossEntropyWithSoftmax EditDistanceError ElementTimes
        Equal ForwardBackward FutureValue Gather GatherPacked Greater GreaterEqual Less LessEqual LogPlus Minus NotEqual
        OptimizedRNNStack PackedIndex PastValue Plus Pow ReconcileDynamicAxis Retime ROIPooling SquaredError Times
        ToSequenceLike TransposeTimes Unpooling CTCLoss TransducerLoss
    """,
    (2, 3): "ClassificationError Logistic",
    (2, 4): "Crop",
    (3,): "Clip LambdaRank NDCG ScatterPacked Select",
    (4,): "CosDistanceWithNegativeSamples",
    (6,): "BatchNormalization",
    (7,): "GraphLogLikelihood",
    _SEVERAL: "BroadcastTo Combine LibraryCall Positions Pullback Pushforward ReshapeTo Sizes SliceFrom Splice",
    range(sys.maxsize): "Block CustomProxyOp LatticeSequenceWithSoftmax",
}
_COUNTS = {Op[name]: counts for counts, names in _NAMES.items() for name in names.split()}
"""Every other operation has one."""


def check_input_count(call: FunctionRecord) -> None:
    if call.op is not None and len(call.inputs) not in _COUNTS.get(call.op, (1,)):
        raise damaged(f"{call.uid} is a {call.op.name}, which cannot have {len(call.inputs)} inputs")
