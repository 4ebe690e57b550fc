"""From LLVM IR to the addresses of functions in this process."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
from collections import Counter

import llvmlite.binding as llvm

from plait._src.engine.backends import cache
from plait._src.engine.backends.cpu.assembly import UNIQUE, Module
from plait._src.engine.backends.cpu.target import Target, host_target

statistics: Counter[str] = Counter()
"""How many modules this process has `compiled`, and how many it has `loaded` from the disk cache."""

_lock = threading.Lock()
_addresses: dict[str, dict[str, int]] = {}

if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


@functools.cache
def _host() -> tuple[llvm.TargetMachine, llvm.ExecutionEngine]:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host_target()))
    return target_machine(host_target()), engine


def optimized(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The code is vectorised as it is written, so a few cheap passes do all that the standard pipelines would."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def link(module: Module) -> dict[str, int]:
    """The addresses of a module's exported functions."""
    text = module.text()
    key = hashlib.sha256(f"{llvm.llvm_version_info} {host_target()} {text}".encode()).hexdigest()[:40]
    with _lock:
        if key not in _addresses:
            machine, engine = _host()
            code = cache.load(key)
            statistics["loaded" if code else "compiled"] += 1
            if code is None:
                code = machine.emit_object(optimized(text.replace(UNIQUE, key[:16]), machine))
                cache.store(key, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = {name: engine.get_function_address(f"{name}_{key[:16]}") for name in module.exports}
        return _addresses[key]
