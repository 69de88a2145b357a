"""The steps before and after an int8 product. Arrays are (text, position, channel), and contiguous."""

from typing import NamedTuple

import numpy as np

from detectors.engine.jit import F32, LOG2_E, exp2, kernel

LARGEST, ZERO = 127, 128  # an input is an unsigned byte around ZERO
ROUNDS = 5  # of sums and differences, which mix each channel with 31 others


class Affine(NamedTuple):
    """By channel. A text's first token is so unlike the rest that it has its own shift."""

    gains: np.ndarray
    shifts: np.ndarray  # that of first tokens; then the usual one


class Coded(NamedTuple):
    bytes: np.ndarray
    steps: np.ndarray  # for each token, what one unit of its bytes is worth


class Product(NamedTuple):
    """Stands for `units * steps + shifts`."""

    units: np.ndarray
    steps: np.ndarray
    shifts: np.ndarray


@kernel
def mix(rows: np.ndarray, out: np.ndarray) -> None:
    """Multiplies each row by a Hadamard matrix whose entries are 1 and -1. It overwrites `rows`."""
    for index in range(len(rows)):
        _mixed(rows[index], out[index])


@kernel
def code(x: np.ndarray, even: Affine, epsilon: float, out: Coded) -> None:
    """With an epsilon of 0 or more, of each token over its root mean square."""
    row, spare = np.empty(x.shape[2], np.float32), np.empty(x.shape[2], np.float32)
    for text, place in np.ndindex(x.shape[:2]):
        token, shift, scale = x[text, place], even.shifts[min(place, 1)], F32(1)
        if epsilon >= 0:
            squares = F32(0)
            for i in range(len(row)):
                squares += token[i] * token[i]
            scale = F32(1 / np.sqrt(squares / len(row) + epsilon))
        for i in range(len(row)):
            row[i] = token[i] * scale * even.gains[i] + shift[i]
        out.steps[text, place] = _round(_mixed(row, spare), out.bytes[text, place])


@kernel
def code_gated(gate: Product, up: Product, even: Affine, out: Coded) -> None:
    """Of `silu(gate) * up`."""
    row, spare = np.empty(len(even.gains), np.float32), np.empty(len(even.gains), np.float32)
    for text, place in np.ndindex(gate.steps.shape):
        kind = min(place, 1)
        gates, gate_step, gate_shift = gate.units[text, place], gate.steps[text, place], gate.shifts[kind]
        ups, up_step, up_shift = up.units[text, place], up.steps[text, place], up.shifts[kind]
        shift = even.shifts[kind]
        for i in range(len(row)):
            opening = gates[i] * gate_step + gate_shift[i]
            silu = opening / (F32(1) + exp2(-LOG2_E * opening))
            row[i] = silu * (ups[i] * up_step + up_shift[i]) * even.gains[i] + shift[i]
        out.steps[text, place] = _round(_mixed(row, spare), out.bytes[text, place])


@kernel
def finish(product: Product, plus: np.ndarray | None) -> None:
    """Leaves its value in `units`."""
    for text, place in np.ndindex(product.steps.shape):
        row, step, shift = product.units[text, place], product.steps[text, place], product.shifts[min(place, 1)]
        for i in range(len(row)):
            row[i] = row[i] * step + shift[i] + (F32(0) if plus is None else plus[text, place, i])


@kernel
def rotate(x: np.ndarray, cos: np.ndarray, sin: np.ndarray, out: np.ndarray) -> None:
    """Rotary positions, from (text, position, head, channel) to (text, head, position, channel)."""
    half = x.shape[3] // 2
    for text, place, head in np.ndindex(x.shape[:3]):
        first, second, turned = x[text, place, head], x[text, place, head, half:], out[text, head, place]
        later = turned[half:]
        for i in range(half):
            turned[i] = first[i] * cos[place, i] - second[i] * sin[place, i]
            later[i] = second[i] * cos[place, i] + first[i] * sin[place, i]


@kernel
def _mixed(row: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Overwrites both, and gives the one that holds the result: `spare`, as the rounds are odd."""
    half = len(row) // 2
    for _ in range(ROUNDS):
        later = row[half:]
        for i in range(half):
            first, second = row[i], later[i]
            spare[2 * i], spare[2 * i + 1] = first + second, first - second
        row, spare = spare, row
    return row


@kernel
def _round(row: np.ndarray, out: np.ndarray) -> F32:
    """Gives the step, which is NaN if any channel is."""
    patterns, largest = row.view(np.int32), np.int32(1 << 28)  # of 2.5e-29. They sort as their floats do, NaN on top
    for i in range(len(row)):
        largest = max(largest, np.int32(patterns[i] & 0x7FFFFFFF))
    step = np.int32(largest).view(np.float32) / F32(LARGEST)
    scale = F32(1) / step
    for i in range(len(row)):
        out[i] = np.int32(row[i] * scale + F32(ZERO + 0.5))
    return step
