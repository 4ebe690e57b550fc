"""Starting each task outside loops on the card."""

from __future__ import annotations

from plait._src.engine.backends.cuda.calls import CardCall, Launch
from plait._src.engine.backends.cuda.cards import BlasMatrix
from plait._src.engine.backends.cuda.checks import SendErrorWord
from plait._src.engine.backends.cuda.library import addend_routine, routine_for
from plait._src.engine.backends.cuda.linking import Launcher, LinkedRoutine, Linker
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.tasks import Host, MatrixTask, Multiply, MultiplyTransposed, Task, Verify
from plait._src.engine.ir.geometry import Geometry

_WORK_WORTH_CUBLAS = 1 << 26
"""In multiplications. Below it, Plait's own kernel is started sooner, adds the bias too, and can be part of a graph."""
_TERMS_WORTH_CUBLAS = 4096
"""It divides a longer sum among blocks, as Plait's own kernel does not."""
_LARGEST_FOR_CUBLAS = 2**31 - 1


class _ProductLauncher:
    """For a dense product. cuBLAS takes it if it is large, and if no matrix repeats or overlaps its rows."""

    def __init__(self, task: MatrixTask, linker: Linker) -> None:
        self._task = task
        self._precision = linker.target.precision_of(task)
        self._own_kernel = LinkedRoutine(routine_for(task, linker.target), task, linker)
        self._copy_addend: LinkedRoutine | None = None
        if isinstance(task, Multiply) and len(task.operands) == 3:
            self._copy_addend = LinkedRoutine(addend_routine(task, linker.target), task, linker)

    def __call__(self, geometry: Geometry) -> list[Launch]:
        task = self._task
        height, depth, width = geometry.sizes((task.space.rows * task.inner, task.depth, task.width))
        is_transposed = isinstance(task, MultiplyTransposed)
        terms = height if is_transposed else depth
        work = height * depth * width
        is_worth_cublas = work >= _WORK_WORTH_CUBLAS or (work > 0 and terms > _TERMS_WORTH_CUBLAS)
        if not is_worth_cublas or max(height, depth, width) > _LARGEST_FOR_CUBLAS:
            return self._own_kernel(geometry)
        # cuBLAS reads by columns, so it sees each matrix transposed, and gets the operands in the other order.
        left_access, right_access = task.operands[:2]
        left = _for_cublas(left_access, height, depth, geometry)
        right = _for_cublas(right_access, terms, width, geometry)
        if left is None or right is None:
            return self._own_kernel(geometry)
        if is_transposed:
            left = left._replace(is_transposed=not left.is_transposed)
            sizes = width, depth, height
        else:
            sizes = width, height, depth
        result = BlasMatrix(address=0, spacing=width)
        dtype = task.result.buffer.type.dtype

        def multiply(call: CardCall) -> None:
            call.card.multiply(
                result.moved(call.address(task.result.buffer)),
                right.moved(call.address(right_access.buffer)),
                left.moved(call.address(left_access.buffer)),
                sizes,
                dtype,
                self._precision,
                adds=self._copy_addend is not None,
            )

        return [*self._copy_addend(geometry), multiply] if self._copy_addend else [multiply]


def _for_cublas(matrix: Access, height: int, width: int, geometry: Geometry) -> BlasMatrix | None:
    """The matrix's transpose within its buffer, if cuBLAS can address it."""
    row_stride, column_stride, offset = geometry.sizes((*matrix.strides, matrix.offset))
    offset *= matrix.buffer.type.dtype.itemsize
    if column_stride == 1 and height == 1:
        return BlasMatrix(offset, spacing=width)
    if column_stride == 1 and width <= row_stride <= _LARGEST_FOR_CUBLAS:
        return BlasMatrix(offset, spacing=row_stride)
    if row_stride == 1 and height <= column_stride <= _LARGEST_FOR_CUBLAS:
        return BlasMatrix(offset, spacing=column_stride, is_transposed=True)
    return None


def launcher_for_task(task: Task, linker: Linker) -> Launcher:
    if isinstance(task, SendErrorWord):
        return lambda geometry: [lambda call: call.host.ask_for_error_word(task.check)]
    if isinstance(task, Verify):
        linker.reserve(task)
        return lambda geometry: [lambda call: call.host.verify(task)]
    if isinstance(task, Host):
        linker.reserve(task)
        return lambda geometry: [lambda call: call.host.evaluate(task, rows=None)]
    if isinstance(task, Multiply | MultiplyTransposed) and not task.is_sparse:
        return _ProductLauncher(task, linker)
    return LinkedRoutine(routine_for(task, linker.target), task, linker)
