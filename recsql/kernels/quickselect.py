"""Quickselect: selects the n largest keys without a full sort."""

from typing import Any

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_helper, compile_inline

_LOW_BITS_MASK = 2**31 - 1


@compile_inline
def pack_sort_key(value: Any, index: int) -> int:
    """Pack a float32 and an index into one int64. For equal values, a lower index sorts higher."""
    bits = np.int64(np.float32(value).view(np.int32))
    # Floats are sign-magnitude, so negative ones must be converted to sort as integers.
    ordered_bits = bits if bits >= 0 else -(bits & _LOW_BITS_MASK)
    return int(ordered_bits * (_LOW_BITS_MASK + 1) + (_LOW_BITS_MASK - index))


@compile_inline
def unpack_index(key: int) -> int:
    return _LOW_BITS_MASK - (key & _LOW_BITS_MASK)


@compile_helper
def partition_largest(keys: Array, length: int, n: int) -> int:
    """Move the `n` largest of the distinct `keys[:length]` to the front. Return their count."""
    low = 0
    high = length
    while n < length and high - low > 1:
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high - 1]
        boundary = low
        for index in range(low, high - 1):
            # An unconditional swap is faster than an unpredictable branch.
            key = keys[index]
            keys[index] = keys[boundary]
            keys[boundary] = key
            boundary += key > pivot
        keys[high - 1] = keys[boundary]
        keys[boundary] = pivot
        if boundary < n:
            low = boundary + 1
        else:
            high = boundary
    return min(n, length)
