"""Operations on whole sequences that are exported at the top level."""

from plait._src.model.ops.recurrent.ctc import forward_backward, labels_to_graph
from plait._src.model.ops.recurrent.stacks import optimized_rnnstack
from plait._src.model.ops.sequence.broadcasts import reconcile_dynamic_axes
from plait._src.model.ops.sequence.padding import to_batch, to_sequence, to_sequence_like, unpack_batch

__all__ = [
    "forward_backward",
    "labels_to_graph",
    "optimized_rnnstack",
    "reconcile_dynamic_axes",
    "to_batch",
    "to_sequence",
    "to_sequence_like",
    "unpack_batch",
]
