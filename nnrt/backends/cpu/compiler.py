"""From LLVM IR to object code. `serve` does that in a process of its own, which needs no NumPy."""

import functools
import sys
import threading
from typing import Any, BinaryIO

from nnrt.backends.cpu.target import Target

LLVM_LOCK = threading.RLock()  # executors and trainers take it only while forks wait


def compile_object(source: str, target: Target) -> bytes:
    with LLVM_LOCK:
        code: bytes = machine(target).emit_object(_optimized(source, target))
    return code


def assembly(source: str, target: Target) -> str:
    with LLVM_LOCK:
        text: str = machine(target).emit_assembly(_optimized(source, target))
    return text


def _optimized(source: str, target: Target) -> Any:
    llvm, processor = binding(), machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(processor.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options()
    _passes().run(module, llvm.create_pass_builder(processor, tuning))
    return module


@functools.cache  # llvmlite never frees a pass manager
def _passes() -> Any:
    """The generators write vector code themselves, so a few cheap passes are enough."""
    passes = binding().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def machine(target: Target) -> Any:
    llvm = binding()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=3, jit=True
    )


@functools.cache
def binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def send(stream: BinaryIO, message: bytes) -> None:
    stream.write(len(message).to_bytes(8) + message)
    stream.flush()


def receive(stream: BinaryIO) -> bytes:
    """Empty if the other side has gone."""
    size = int.from_bytes(stream.read(8))
    message = stream.read(size)
    return message if len(message) == size else b""


def serve(target: Target) -> None:
    """Answer each source on standard input with its object code."""
    binding()
    while source := receive(sys.stdin.buffer):
        send(sys.stdout.buffer, compile_object(source.decode(), target))
