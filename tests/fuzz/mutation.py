"""Seeded damage. GRIDWARDEN_TEST_FUZZ multiplies the number of tries."""

import copy
import os

import numpy as np

EDGES = 0, 1, -1, 2, 8, 127, 255, 2**15, 2**20, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1
ODD_VALUES = (
    *(None, True, "", "x" * 200, "\0", "*", "\ud800", [], {}, [[]], {"": {}}, 0.5, 1e308, *EDGES),
    *(float("nan"), float("inf"), 10**30, "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z"),
)


def tries(count):
    return range(count * int(os.environ.get("GRIDWARDEN_TEST_FUZZ", "1")))


def damaged_bytes(rng, original):
    value = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, width = rng.randrange(len(value) + 1), rng.choice([1, 2, 4, 8])
        match rng.randrange(8):
            case 0:
                del value[at : at + rng.choice([width, len(value)])]
            case 1:
                start = rng.randrange(len(value) + 1)
                value[at:at] = value[start : start + 8 * width]
            case 2 | 3:
                value[at : at + 1] = rng.randbytes(1)
            case _:
                at -= at % width
                value[at : at + width] = (rng.choice(EDGES) % 256**width).to_bytes(width, "little")
    return bytes(value)


def damaged_document(rng, original):
    """Still JSON, but with one member dropped or replaced."""
    document = node = copy.deepcopy(original)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8):
            break
        node = node[key]
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return document


def damaged_arrays(rng, original):
    arrays, name = dict(original), rng.choice(sorted(original))
    array = np.array(arrays[name])
    match rng.randrange(8):
        case 0:
            del arrays[name]
        case 1:
            arrays[name] = rng.choice([array.ravel()[1:], array.ravel()[:0], array[None], array.T])
        case 2:
            arrays[name] = np.zeros(array.shape, rng.choice(["i1", "u8", "f2", "U2", "?", ">i4"]))
        case _ if array.size:
            odd = [*EDGES, *([np.nan, np.inf, 1e-30] if array.dtype.kind == "f" else [])]
            array.flat[rng.randrange(array.size)] = np.array(rng.choice(odd)).astype(array.dtype)
            arrays[name] = array
    return arrays
