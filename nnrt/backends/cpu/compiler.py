"""From LLVM IR to functions that can be called."""

import functools
import hashlib
import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from nnrt.backends import cache
from nnrt.backends.cpu.target import Target
from nnrt.backends.dump import dump

_LLVM_LOCK = threading.Lock()


class Library:
    """Machine code, which stays loaded as long as this object lives.

    `write` gives the source, and `notes` to keep with the code. It is not called if the cache has
    code for the same `recipe`, processor, LLVM and generators.
    """

    def __init__(
        self, recipe: str, write: Callable[[], tuple[str, object]], target: Target
    ) -> None:
        everything = f"{target} {llvm.llvm_version_info} {_generators()} {recipe}"
        key = hashlib.sha256(everything.encode()).hexdigest()
        with _LLVM_LOCK:
            dump("kernels.ll", lambda: write()[0])
            dump("kernels.s", lambda: assembly(write()[0], target))
            if (entry := cache.fetch(key)) is None:
                source, notes = write()
                entry = json.dumps(notes).encode() + b"\n" + compile_object(source, target)
                cache.keep(key, entry)
            header, _, code = entry.partition(b"\n")
            self.notes: Any = json.loads(header)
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
def _generators() -> str:
    """A digest of the code that turns a recipe into machine code."""
    folder = Path(__file__).parent
    paths = sorted([*folder.glob("*.py"), *folder.parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
