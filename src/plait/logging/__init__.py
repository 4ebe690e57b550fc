"""Reports on training, and searches and drawings of graphs.

Give a `Trainer` or an `Evaluator` a progress writer: `ProgressPrinter` for lines of text, `TensorBoardProgressWriter`
for curves, or your own subclass of `ProgressWriter`. `find_by_name` and its relatives look inside a model, and `plot`
draws it.
"""

from plait._src.base.trace_levels import TraceLevel, get_trace_level, set_trace_level
from plait._src.model.debugging.graphs import (
    depth_first_search,
    find_all_with_name,
    find_by_name,
    find_by_uid,
    get_node_outputs,
    plot,
)
from plait._src.training.progress.printer import (
    ProgressPrinter,
    TrainingSummaryProgressCallback,
    log_number_of_parameters,
)
from plait._src.training.progress.tensorboard import TensorBoardProgressWriter
from plait._src.training.progress.writer import ProgressWriter
from plait.logging import graph

__all__ = [
    "ProgressPrinter",
    "ProgressWriter",
    "TensorBoardProgressWriter",
    "TraceLevel",
    "TrainingSummaryProgressCallback",
    "depth_first_search",
    "find_all_with_name",
    "find_by_name",
    "find_by_uid",
    "get_node_outputs",
    "get_trace_level",
    "graph",
    "log_number_of_parameters",
    "plot",
    "set_trace_level",
]
