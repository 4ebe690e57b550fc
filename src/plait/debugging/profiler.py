"""Finding where a program's time goes: in reading, converting, compiling or running."""

from plait._src.model.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]
