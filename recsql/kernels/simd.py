"""A SIMD vector type for kernels: 16 float32 lanes with element-wise +, − and ×.

Auto-vectorization surrounds each short loop with aliasing checks and a remainder loop, which cost
more than the arithmetic. LLVM maps this type onto the registers that the CPU has. Matrices must
come from `pad_matrix`.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from recsql.kernels import Array
from recsql.kernels.compiler import FAST_MATH, compile_inline

LANES = 16
_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4
_LLVM_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANES)
_FAST_MATH_FLAGS = sorted(FAST_MATH)
# The arguments of llvm.prefetch: a read, with maximum locality, into the data cache.
_PREFETCH_ARGUMENTS = (0, 3, 1)


def pad_matrix(values: Array) -> Array:
    """Return a float32 copy whose rows are cache-line aligned and zero-padded to full vectors."""
    row_count, column_count = values.shape
    padded_width = -(-column_count // LANES) * LANES
    size = row_count * padded_width
    buffer = np.zeros(size + LANES, np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // _FLOAT32_BYTES
    padded_matrix = buffer[offset : offset + size].reshape(row_count, padded_width)
    padded_matrix[:, :column_count] = values
    return padded_matrix


def create_unroll_tuple(matrix: Array) -> tuple[int, ...]:
    """Return a tuple with one element per SIMD vector in a row of `matrix`, for loop unrolling.

    A tuple's length is part of its numba type, so a kernel that loops over that length is compiled
    for this row width and can keep a full row in registers.
    """
    return (0,) * int(matrix.shape[1] // LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    """The numba type of a SIMD vector."""


_LANES_TYPE = _LanesType("Lanes")
register_model(_LanesType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR_TYPE)
)


def _emit_pointer(context: Any, builder: Any, matrix_type: Any, arguments: Any) -> Any:
    """Emit a vector pointer to an element. `arguments` starts with the matrix, row and column."""
    matrix = context.make_array(matrix_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, arguments[1:3])
    return builder.bitcast(pointer, _LLVM_VECTOR_TYPE.as_pointer())


def _emit_shuffle(builder: Any, vector: Any, lane_indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lane_indices)), lane_indices)
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic  # type: ignore[untyped-decorator]
def load_lanes(_typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return `matrix[row, column : column + LANES]` as a vector."""

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, matrix, arguments), align=4)

    return _LANES_TYPE(matrix, types.intp, types.intp), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def load_duplicated_bytes(_typing_context: Any, matrix: Any, row: Any) -> Any:
    """Load a row of `LANES / 2` int8 values into both halves of a vector."""

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = _emit_pointer(context, builder, matrix, [*arguments, cgutils.intp_t(0)])
        byte_vector_type = ir.VectorType(cgutils.int8_t, LANES // 2)
        row_bytes = builder.load(builder.bitcast(pointer, byte_vector_type.as_pointer()), align=1)
        duplicated_bytes = _emit_shuffle(builder, row_bytes, [*range(LANES // 2)] * 2)
        return builder.sitofp(duplicated_bytes, _LLVM_VECTOR_TYPE)

    return _LANES_TYPE(matrix, types.intp), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def store_lanes(_typing_context: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write `vector` to `matrix[row, column : column + LANES]`."""

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _emit_pointer(context, builder, matrix, arguments), align=4)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, _LANES_TYPE), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_lanes(_typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch `matrix[row, column : column + LANES]` into the CPU cache."""

    def emit_ir(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = _emit_pointer(context, builder, matrix, arguments)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, _PREFETCH_ARGUMENTS)])
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def broadcast_scalar(_typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_LLVM_VECTOR_TYPE(None), arguments[0], cgutils.int32_t(0))
        return _emit_shuffle(builder, vector, [0] * LANES)

    return _LANES_TYPE(types.float32), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def sum_lanes(_typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        half_width = LANES // 2
        while half_width:
            low_half = _emit_shuffle(builder, sums, list(range(half_width)))
            high_half = _emit_shuffle(builder, sums, list(range(half_width, 2 * half_width)))
            sums = builder.fadd(low_half, high_half)
            half_width //= 2
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float32(_LANES_TYPE), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def has_lane_at_least(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return whether `left` ≥ `right` in any lane."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_LANES_TYPE, _LANES_TYPE), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def select_max(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return the element-wise maximum. A NaN in `left` propagates."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *reversed(arguments))

    return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), emit_ir


@intrinsic  # type: ignore[untyped-decorator]
def compute_rsqrt(_typing_context: Any, vector: Any) -> Any:
    """Return the element-wise reciprocal square root of `vector`."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR_TYPE, [_LLVM_VECTOR_TYPE])
        function_name = f"llvm.sqrt.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
        return builder.fdiv(_LLVM_VECTOR_TYPE([1.0] * LANES), builder.call(function, arguments))

    return _LANES_TYPE(_LANES_TYPE), emit_ir


def _register_operator(python_operator: Any, instruction: str) -> None:
    """Overload `python_operator` for two vectors with the LLVM `instruction`."""

    @intrinsic  # type: ignore[untyped-decorator]
    def apply_instruction(_typing_context: Any, left: Any, right: Any) -> Any:
        def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FAST_MATH_FLAGS)

        return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), emit_ir

    @overload(python_operator)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if left == _LANES_TYPE and right == _LANES_TYPE:
            return lambda left, right: apply_instruction(left, right)
        return None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


@compile_inline
def compute_dot(left: Array, left_row: int, right: Array, right_row: int) -> Any:
    """Return the dot product of `left[left_row]` and `right[right_row]`."""
    sums = load_lanes(left, left_row, 0) * load_lanes(right, right_row, 0)
    for column in range(LANES, left.shape[1], LANES):
        sums = sums + load_lanes(left, left_row, column) * load_lanes(right, right_row, column)
    return sum_lanes(sums)


@compile_inline
def add_scaled_row(
    target: Array, target_row: int, scale: Any, source: Array, source_row: int
) -> None:
    """Add `scale × source[source_row]` to `target[target_row]`."""
    scale_vector = broadcast_scalar(scale)
    for column in range(0, target.shape[1], LANES):
        increment = scale_vector * load_lanes(source, source_row, column)
        store_lanes(target, target_row, column, load_lanes(target, target_row, column) + increment)
