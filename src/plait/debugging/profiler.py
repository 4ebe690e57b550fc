"""Finding where a program's time goes: in reading, converting, compiling or running.

These functions record Python's calls, among which a compiled step is one. To time the kernels within a step, use
`plait.debugging.Profile`.
"""

from plait._src.model.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]
