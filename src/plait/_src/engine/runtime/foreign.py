"""The tensors of PyTorch, JAX, CuPy and the like, as NumPy's arrays. All of a user's data passes through here."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.ir.types import FLOAT32, Array
from plait._src.engine.runtime.sparse_rows import is_sparse_matrix

DLPACK_CPU = 1, 0
"""DLPack's code for main memory, and the device's number."""
_PLAIN = frozenset({float, int, bool})
_DEEPEST = 64
"""NumPy's limit on axes."""
_ADDED_TYPE = 2
"""The `isbuiltin` of an element type that a package has added to NumPy, as JAX adds bfloat16."""


def foreign_array(data: Any, depth: int = 0) -> Any:
    """`data`, with a NumPy array for each tensor, also within lists and tuples. Memory is shared where it can be.

    Floats of under 32 bits become float32. A sparse matrix becomes SciPy's, and a nested tensor a list.
    """
    if isinstance(data, np.ndarray):
        return _in_own_type(data)
    if type(data) in (list, tuple):
        if _PLAIN.issuperset(map(type, data)):
            return data
        if depth > _DEEPEST:
            raise DataError(f"the data has lists within lists to a depth of over {_DEEPEST}, or holds itself")
        items = [foreign_array(item, depth + 1) for item in data]
        is_unchanged = all(map(operator.is_, items, data))
        return data if is_unchanged else type(data)(items)
    if not hasattr(type(data), "__dlpack__") or hasattr(data, "asarray"):
        return data
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(data, torch.Tensor):
            return _from_pytorch(data, torch)
        return _from_dlpack(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"this {type(data).__name__} cannot be read as an array: {error}") from None


def dense_array(data: Any) -> Array:
    """As `np.asarray`, for tensors and sparse matrices too."""
    data = foreign_array(data)
    return np.asarray(data.toarray() if is_sparse_matrix(data) else data)


def _in_own_type(array: Array) -> Array:
    is_added = array.dtype.isbuiltin == _ADDED_TYPE and np.can_cast(array.dtype, FLOAT32)
    return array.astype(FLOAT32) if is_added else array


def _from_dlpack(tensor: Any) -> Array:
    try:
        is_in_main_memory = tensor.__dlpack_device__()[0] == DLPACK_CPU[0]
        array = np.from_dlpack(tensor) if is_in_main_memory else np.from_dlpack(tensor, device="cpu")
    except (BufferError, RuntimeError, TypeError):
        if not hasattr(tensor, "__array__"):
            raise
        array = _in_own_type(np.asarray(tensor))  # NumPy takes no bfloat16 through DLPack.
    return array.astype(FLOAT32) if array.dtype == np.float16 else array


def _from_pytorch(tensor: Any, torch: Any) -> Any:
    """Not through DLPack, which drops the sign of a lazily negated tensor."""
    tensor = tensor.detach()
    if tensor.is_nested:
        return [_from_pytorch(part, torch) for part in tensor.unbind()]
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.dtype.itemsize < FLOAT32.itemsize:
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy(force=True)
    if tensor.is_mkldnn or tensor.sparse_dim() != 2 or tensor.ndim != 2:
        return tensor.to_dense().numpy(force=True)
    import scipy.sparse

    entries = tensor.to_sparse_coo().coalesce()
    rows, columns = entries.indices().numpy(force=True)
    return scipy.sparse.csr_matrix((entries.values().numpy(force=True), (rows, columns)), tuple(tensor.shape))
