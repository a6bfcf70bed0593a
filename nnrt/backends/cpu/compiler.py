"""From LLVM IR to functions that can be called."""

import functools
import hashlib
import threading
from typing import Any

import llvmlite.binding as llvm

from nnrt.backends.cpu import cache
from nnrt.backends.cpu.target import Target
from nnrt.backends.dump import dump

_OPTIONS = "sroa instcombine simplifycfg O3"  # part of the cache key: change it with `_optimized`
_LLVM_LOCK = threading.Lock()


class Library:
    """Machine code, which stays loaded as long as this object lives."""

    def __init__(self, source: str, target: Target) -> None:
        recipe = f"{target} {llvm.llvm_version_info} {_OPTIONS} {source}"
        key = hashlib.sha256(recipe.encode()).hexdigest()
        with _LLVM_LOCK:
            dump("kernels.ll", lambda: source)
            dump("kernels.s", lambda: assembly(source, target))
            if (code := cache.fetch(key)) is None:
                code = compile_object(source, target)
                cache.keep(key, code)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        address: int = self._engine.get_function_address(name)
        assert address, name
        return address


def compile_object(source: str, target: Target) -> bytes:
    code: bytes = _machine(target).emit_object(_optimized(source, target))
    return code


def assembly(source: str, target: Target) -> str:
    text: str = _machine(target).emit_assembly(_optimized(source, target))
    return text


def _optimized(source: str, target: Target) -> Any:
    """The generators write vector code themselves, so a few cheap passes are enough."""
    machine = _machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _machine(target: Target) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=3, jit=True
    )


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
