"""From LLVM IR to the addresses of functions in this process, which last as long as something holds their code.

A program's code is one LLVM engine, which equal programs share. The libraries stay for good, and the object code of
recent kernels is remembered.
"""

from __future__ import annotations

import functools
import hashlib
import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence

import llvmlite.binding as llvm

from plait._src.base.memos import Memo
from plait._src.engine.backends import cache
from plait._src.engine.backends.cpu.assembly import UNIQUE, Module
from plait._src.engine.backends.cpu.target import Target, host_target

statistics: Counter[str] = Counter()
"""How many modules this process has `compiled`, and how many it has `loaded` from the disk cache."""

_RUNS_OF_A_BUILDER = 64
"""llvmlite never frees 1.5 KB of a pass builder. But each run adds a callback to it, which slows the later ones."""
_KEY_IN_NAMES = 16
"""The characters of a module's key that make its exported names unique."""

_lock = threading.Lock()
"""Held for every use of LLVM."""
_recent: Memo[str, bytes] = Memo(1024)
"""Object code, of a few KB each. With it, a model that is built again needs neither the compiler nor the disk."""
_in_use: weakref.WeakValueDictionary[tuple[str, ...], MachineCode] = weakref.WeakValueDictionary()
_unused: list[llvm.ExecutionEngine] = []
_libraries: set[MachineCode] = set()

if hasattr(os, "register_at_fork"):  # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _target_machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


class Compiler:
    """The code is vectorised as it is written, so a few cheap passes do all that the standard pipelines would."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self.machine = _target_machine(target)
        self._passes = llvm.create_new_module_pass_manager()  # Just one, since llvmlite never frees it.
        self._passes.add_sroa_pass()
        self._passes.add_instruction_combine_pass()
        self._passes.add_simplify_cfg_pass()
        self._passes.add_loop_rotate_pass()
        self._runs_left = 0

    def optimized(self, text: str, context: llvm.ContextRef) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text, context)
        module.triple = self.machine.triple
        module.data_layout = str(self.machine.target_data)
        if not self._runs_left:
            self._builder = llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options(speed_level=1))
            self._runs_left = _RUNS_OF_A_BUILDER
        self._runs_left -= 1
        self._passes.run(module, self._builder)
        return module

    def object_code(self, text: str) -> bytes:
        # A context keeps every constant and type that it has met, so each module gets its own.
        context = llvm.create_context()
        try:
            with self.optimized(text, context) as module:
                code: bytes = self.machine.emit_object(module)
        except BaseException:
            context.detach()  # The traceback may hold the module, which would be freed a second time.
            raise
        context.close()
        return code


@functools.cache
def _host_compiler() -> Compiler:
    return Compiler(host_target())


class MachineCode:
    """Some modules in executable memory. Whoever keeps one of their addresses must keep this too."""

    def __init__(self, engine: llvm.ExecutionEngine, addresses: list[dict[str, int]]) -> None:
        self.addresses = addresses
        """For each module, those of its exported functions."""
        weakref.finalize(self, _unload, engine).atexit = False  # A daemon thread may be running it until the end.


def load(modules: Sequence[Module]) -> MachineCode:
    """An engine frees its code only as a whole, so each list of modules gets one, which equal lists share."""
    texts = [module.text() for module in modules]
    keys = tuple(map(_key, texts))
    with _lock:
        code = _in_use.get(keys)
        if code is None:
            engine = _engine_with(dict(zip(keys, texts, strict=True)))
            addresses = [
                {name: engine.get_function_address(f"{name}_{key[:_KEY_IN_NAMES]}") for name in module.exports}
                for key, module in zip(keys, modules, strict=True)
            ]
            code = MachineCode(engine, addresses)
            _in_use[keys] = code
        _close_unused()
    return code


def link(library: Module) -> dict[str, int]:
    """The addresses of a library's exported functions. There are only a few libraries, and they stay for good."""
    code = load([library])
    _libraries.add(code)
    return code.addresses[0]


def _key(text: str) -> str:
    return hashlib.sha256(f"{llvm.llvm_version_info} {host_target()} {text}".encode()).hexdigest()[:40]


def _engine_with(texts: dict[str, str]) -> llvm.ExecutionEngine:
    """`texts` has each module's IR under its key."""
    compiler = _host_compiler()
    objects = [_recent.get(key) or _recent.keep(key, _object_code(key, text, compiler)) for key, text in texts.items()]
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(host_target()))
    for code in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _object_code(key: str, text: str, compiler: Compiler) -> bytes:
    code = cache.load(key)
    if code is not None:
        statistics["loaded"] += 1
        return code
    statistics["compiled"] += 1
    code = compiler.object_code(text.replace(UNIQUE, key[:_KEY_IN_NAMES]))
    cache.store(key, code)
    return code


def _unload(engine: llvm.ExecutionEngine) -> None:
    """The collector may call this in a thread that has the lock. Then the engine waits for the end of a `load`."""
    _unused.append(engine)
    if not _lock.locked():
        with _lock:
            _close_unused()


def _close_unused() -> None:
    while _unused:
        _unused.pop().close()
