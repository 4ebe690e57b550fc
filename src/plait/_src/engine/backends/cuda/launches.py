"""Starting each task outside loops on the card."""

from __future__ import annotations

from plait._src.engine.backends.cuda.calls import CardCall, Launch
from plait._src.engine.backends.cuda.cards import Operand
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


class _Product:
    """A dense product. cuBLAS takes it if it is large, and if no matrix repeats or overlaps its rows."""

    def __init__(self, task: MatrixTask, linker: Linker) -> None:
        self._task, self._precision = task, linker.target.precision_of(task)
        self._own = LinkedRoutine(routine_for(task, linker.target), task, linker)
        self._start: LinkedRoutine | None = None
        if isinstance(task, Multiply) and len(task.operands) == 3:
            self._start = LinkedRoutine(addend_routine(task, linker.target), task, linker)

    def __call__(self, geometry: Geometry) -> list[Launch]:
        task, dtype = self._task, self._task.result.buffer.type.dtype
        height, depth, width = geometry.sizes((task.space.rows * task.inner, task.depth, task.width))
        is_gradient, work = isinstance(task, MultiplyTransposed), height * depth * width
        is_long = work > 0 and (height if is_gradient else depth) > _TERMS_WORTH_CUBLAS
        if (work < _WORK_WORTH_CUBLAS and not is_long) or max(height, depth, width) > _LARGEST_FOR_CUBLAS:
            return self._own(geometry)
        # cuBLAS reads by columns, so it sees each matrix transposed, and gets the operands in the other order.
        left = _operand(task.operands[0], height, depth, geometry)
        right = _operand(task.operands[1], height if is_gradient else depth, width, geometry)
        if left is None or right is None:
            return self._own(geometry)
        if is_gradient:
            left, sizes = left._replace(is_transposed=not left.is_transposed), (width, depth, height)
        else:
            sizes = width, height, depth
        matrices = (task.result, Operand(0, width)), (task.operands[1], right), (task.operands[0], left)

        def multiply(call: CardCall) -> None:
            result, a, b = (within.moved(call.address(x.buffer)) for x, within in matrices)
            call.card.multiply(result, a, b, sizes, dtype, self._precision, adds=self._start is not None)

        return [*self._start(geometry), multiply] if self._start else [multiply]


def _operand(matrix: Access, height: int, width: int, geometry: Geometry) -> Operand | None:
    """The matrix's transpose within its buffer, if cuBLAS can address it."""
    row, column, offset = geometry.sizes((*matrix.strides, matrix.offset))
    offset *= matrix.buffer.type.dtype.itemsize
    if column == 1 and (height == 1 or width <= row <= _LARGEST_FOR_CUBLAS):
        return Operand(offset, width if height == 1 else row)
    return Operand(offset, column, True) if row == 1 and height <= column <= _LARGEST_FOR_CUBLAS else None


def launcher_for_task(task: Task, linker: Linker) -> Launcher:
    if isinstance(task, SendErrorWord):
        return lambda geometry: [lambda call: call.host.ask_for_error_word(task.check)]
    if isinstance(task, Verify):
        linker.reserve(task)
        return lambda geometry: [lambda call: call.host.verify(task)]
    if isinstance(task, Host):
        hosted = linker.reserve(task)
        return lambda geometry: [lambda call: call.host.evaluate(hosted, None)]
    if isinstance(task, Multiply | MultiplyTransposed) and not task.is_sparse:
        return _Product(task, linker)
    return LinkedRoutine(routine_for(task, linker.target), task, linker)
