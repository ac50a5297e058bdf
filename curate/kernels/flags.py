"""Which kinds of character a text has, so that slower work can pass over the texts that do not need it."""

import numpy as np

from curate.kernels.jit import Array, kernel, load64
from curate.kernels.text import HIGHS, ONES, bytes_below, decode


@kernel
def flags_in(data: Array, offsets: Array, flags: Array) -> Array:
    """For each text, the union of its code points' flags. Printable ASCII must have none."""
    found = np.zeros(len(offsets) - 1, np.uint8)
    for row in range(len(found)):
        at, end, union = offsets[row], offsets[row + 1], 0
        while at < end:
            if at + 8 <= end:
                eight = load64(data, at)
                if not (bytes_below(eight, 32) | (eight | eight + ONES) & HIGHS):
                    at += 8
                    continue
            stop = min(at + 8, end)
            while at < stop:
                code, width = decode(data, at)
                at, union = at + width, union | flags[code]
        found[row] = union
    return found
