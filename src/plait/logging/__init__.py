"""Reports on training, and searches and drawings of graphs."""

from plait.logging import graph
from plait.logging.graph import (
    depth_first_search,
    find_all_with_name,
    find_by_name,
    find_by_uid,
    get_node_outputs,
    plot,
)
from plait.logging.levels import TraceLevel, get_trace_level, set_trace_level
from plait.logging.progress_print import ProgressPrinter, TrainingSummaryProgressCallback, log_number_of_parameters
from plait.logging.tensorboard import TensorBoardProgressWriter
from plait.logging.writer import ProgressWriter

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
