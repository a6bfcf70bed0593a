"""Batches of sequences with different lengths, padded or packed."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph import modes


@dataclass
class PackedSequence:
    """`data` has the first steps of all sequences, then the second, with `batch_sizes` of each.

    If the sequences had to be sorted by length, the indices say how, and how to undo it.
    """

    data: Any = None
    batch_sizes: Any = None
    sorted_indices: Any = None
    unsorted_indices: Any = None


def pad_sequence(
    sequences: Sequence[Variable], batch_first: bool = False, padding_value: float = 0.0
) -> Any:
    """Sequences of (steps, ...) as one tensor of (steps, batch, ...), or with the batch first."""
    if not sequences:
        raise UsageError("expected at least one sequence")
    steps = max(x.shape[0] for x in sequences)
    padded = (
        F.pad(x, (0, steps - x.shape[0], *[0, 0] * (x.ndim - 1)), constant_value=padding_value)
        for x in sequences
    )
    return F.stack(*padded, axis=0 if batch_first else 1)


def pack_padded_sequence(
    padded_sequence: Variable,
    lengths: Variable,
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """With `enforce_sorted`, the longest sequences must already come first."""
    order = inverse = None
    if not enforce_sorted:
        with modes.define_by_run.turned(True):  # the packed shape depends on these
            lengths, order = F.sort(lengths, axis=0, reverse=True, with_index=True)
            inverse = F.sort(order, axis=0, only_index=True)
        padded_sequence = F.gather(padded_sequence, order, 0 if batch_first else 1)
    data, batch_sizes = F.pack_padded_sequence(padded_sequence, lengths, batch_first)
    return PackedSequence(data, batch_sizes, order, inverse)


def pack_sequence(
    sequences: Sequence[Variable], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack sequences of (steps, ...). The result is the same for either `batch_first`."""
    lengths = Variable.from_numpy_array(np.array([x.shape[0] for x in sequences]))
    padded = pad_sequence(sequences, batch_first)
    return pack_padded_sequence(padded, lengths, batch_first, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    """The padded sequences and their lengths, in the order that they had before packing."""
    steps = sequence.batch_sizes.shape[0]
    if total_length is not None and total_length < steps:
        raise UsageError(f"a sequence has {steps} steps, but `total_length` is {total_length}")
    padded, lengths = F.pad_packed_sequence(
        sequence.data, sequence.batch_sizes, batch_first, padding_value, total_length
    )
    if (order := sequence.unsorted_indices) is None:
        return padded, lengths
    return F.gather(padded, order, 0 if batch_first else 1), F.gather(lengths, order, 0)


# `F.rnn`, `F.gru` and `F.lstm` with each step written out, which programs check those against.
# A cell takes a weight, a bias, an input and the states, and returns the next states.


def _projected(weight: Any, bias: Any, *parts: Any) -> Any:
    return F.affine(F.concatenate(*parts, axis=1), F.transpose(weight, (1, 0)), bias)


def _elman_cell(nonlinearity: str, weight: Any, bias: Any, x: Any, h: Any) -> list[Any]:
    return [getattr(F, nonlinearity)(_projected(weight, bias, x, h))]


def _gru_cell(weight: Any, bias: Any, x: Any, h: Any) -> list[Any]:
    reset, update = (F.sigmoid(_projected(weight[n], bias and bias[n], x, h)) for n in range(2))
    fresh = _projected(weight[2, :, : x.shape[1]], bias and bias[2], x)
    recalled = _projected(weight[2, :, x.shape[1] :], bias and bias[3], h)
    return [update * h + (1 - update) * F.tanh(fresh + reset * recalled)]


def _lstm_cell(weight: Any, bias: Any, x: Any, h: Any, c: Any) -> list[Any]:
    admit, keep, candidate, emit = (_projected(weight[n], bias and bias[n], x, h) for n in range(4))
    c = F.sigmoid(keep) * c + F.sigmoid(admit) * F.tanh(candidate)
    return [F.sigmoid(emit) * F.tanh(c), c]


def _unrolled(
    cell: Callable[..., list[Any]],
    x: Any,
    states: Sequence[Any],
    weights: Sequence[Any],
    bias: Any,
    counts: tuple[int, int],
) -> tuple[Any, ...]:
    steps, finals = list(F.split(x, axis=0)), []
    for layer in range(counts[0]):
        outputs: list[list[Any]] = [[] for _ in steps]
        for side in range(counts[1]):
            weight = weights[1][layer - 1, side] if layer else weights[0][side]
            own_bias, state = bias and bias[layer, side], [each[layer, side] for each in states]
            for n in sorted(range(len(steps)), reverse=bool(side)):
                state = cell(weight, own_bias, steps[n], *state)
                outputs[n].append(state[0])
            finals.append(state)
        steps = [F.concatenate(*sides, axis=1) for sides in outputs]
    last = (F.stack(*parts, axis=0).reshape(states[0].shape) for parts in zip(*finals, strict=True))
    return F.stack(*steps, axis=0), *last


def _create_fixed_length_rnn(
    xs0: Any,
    h0: Any,
    w0: Any,
    w: Any,
    b: Any,
    num_layers: int,
    nonlinearity: str,
    num_directions: int,
    with_bias: bool,
) -> tuple[Any, ...]:
    cell, counts = functools.partial(_elman_cell, nonlinearity), (num_layers, num_directions)
    return _unrolled(cell, xs0, [h0], [w0, w], b if with_bias else None, counts)


def _create_fixed_length_gru(
    xs0: Any,
    h0: Any,
    w0: Any,
    w: Any,
    b: Any,
    num_layers: int,
    num_directions: int,
    with_bias: bool,
) -> tuple[Any, ...]:
    counts = num_layers, num_directions
    return _unrolled(_gru_cell, xs0, [h0], [w0, w], b if with_bias else None, counts)


def _create_fixed_length_lstm(
    xs0: Any,
    h0: Any,
    c0: Any,
    w0: Any,
    w: Any,
    b: Any,
    num_layers: int,
    num_directions: int,
    with_bias: bool,
) -> tuple[Any, ...]:
    counts = num_layers, num_directions
    return _unrolled(_lstm_cell, xs0, [h0, c0], [w0, w], b if with_bias else None, counts)


__getattr__ = missing_names(__name__)
