"""Operations on whole sequences that are exported at the top level."""

from plait.ops.sequence.broadcasts import reconcile_dynamic_axes
from plait.ops.sequence.padding import to_batch, to_sequence, to_sequence_like, unpack_batch

__all__ = ["reconcile_dynamic_axes", "to_batch", "to_sequence", "to_sequence_like", "unpack_batch"]
