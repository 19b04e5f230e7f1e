"""Round rows of floats to 8 bits, in one compiled pass where torch would need five."""

import numpy as np
from numba import njit

LARGEST_LEVEL = 127
ZERO_LEVEL = 128
N_MIXED = 4
"""A row's length must be a multiple of this."""


@njit(nogil=True)
def quantize(
    values: np.ndarray, step: int, limits_pairs: bool, levels: np.ndarray, scales: np.ndarray
) -> None:
    """Fill ``levels``, of shape (n_rows, width), and each row's scale, of shape (n_rows,).

    The rows begin ``step`` apart in the flat ``values``, and may overlap. A few channels are far
    larger than the rest, and would leave those few levels. So each row is first rotated, which
    spreads every value over 64 places and keeps the product of any two rows as it is.
    ``limits_pairs`` keeps the sums of neighbours within the range too.
    """
    width = levels.shape[1]
    row, spare = np.empty(width, np.float32), np.empty(width, np.float32)
    bits, peak = row.view(np.int32), np.empty(1, np.float32)
    for number in range(len(levels)):
        _mix(values[number * step : number * step + width], row)
        _mix(row, spare)
        _mix(spare, row)
        largest = np.int32(0)
        for place in range(width):  # as integers, so that it is vectorised and a NaN wins
            largest = max(largest, np.int32(bits[place] & 0x7FFFFFFF))
        peak.view(np.int32)[0] = largest
        if limits_pairs:
            for place in range(0, width, 2):
                peak[0] = max(peak[0], abs(row[place] + row[place + 1]))
        scales[number] = peak[0] / LARGEST_LEVEL + 1e-30
        factor, out = np.float32(1) / scales[number], levels[number]
        for place in range(width):
            out[place] = np.int32(row[place] * factor + np.float32(ZERO_LEVEL + 0.5))


@njit(nogil=True)
def _mix(source: np.ndarray, target: np.ndarray) -> None:
    """Apply one stage of a Hadamard transform: mix the row's quarters, and interleave them."""
    n = len(source) // N_MIXED
    first, second, third, fourth = source[:n], source[n:], source[2 * n :], source[3 * n :]
    for place in range(n):
        a, b, c, d = first[place], second[place], third[place], fourth[place]
        half = np.float32(0.5) * (a + b + c + d)
        target[4 * place] = a - half
        target[4 * place + 1] = b - half
        target[4 * place + 2] = c - half
        target[4 * place + 3] = d - half
