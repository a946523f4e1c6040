"""The structures through which Python describes a run to the kernels, and the tiles of their products.

Each layer's weights are one matrix, (1 + padded inputs, padded units), whose first row is the bias. The first layer's
weights on ramps and levels come after all of those, with no bias. Every row of a matrix is padded with zeros.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bp.arrays import HostArray
from bp.engines import stages
from bp.engines.packing import PAD

NO_ACTIVATION = -1
BAND = PAD  # units that a block of BAND * BAND threads looks up together
_NUMPY_TYPES = {"int": np.int32, "long long": np.int64, "unsigned": np.uint32, "double": np.float64}


class Tile(NamedTuple):
    """A square of a product's results, which one block of threads works out."""

    side: int
    threads_across: int  # and as many down
    depth_bytes: int  # of the links that are brought to shared memory together


TILES = (Tile(128, 16, 64), Tile(64, 16, 128), Tile(32, 16, 256), Tile(16, 16, 512))  # the largest first


@dataclass(frozen=True)
class Struct:
    """`fields` gives each one's type in C. `real` is the run's dtype."""

    name: str
    fields: dict[str, str]

    def declaration(self) -> str:
        return f"struct {self.name} {{ {' '.join(f'{kind} {name};' for name, kind in self.fields.items())} }};"

    def __call__(self, **values: Any) -> HostArray:
        """One to pass to a kernel. An array on the device is stored as its address, and a missing field is 0."""
        kinds = [(name, _NUMPY_TYPES.get(kind, np.uint64)) for name, kind in self.fields.items()]
        struct = np.zeros(1, np.dtype(kinds, align=True))
        for name, value in values.items():
            struct[name] = value.data.ptr if self.fields[name].endswith("*") else value
        return struct


# Where the work stands. It is on the device, so that one graph serves for every batch.
CURSOR = Struct(
    "Cursor",
    {
        "has_overflowed": "int",  # whether an update has left a weight that is not finite
        "next": "int",
        "number": "int",  # of the batch in hand
        "size": "int",
        "first": "int",  # this worker's rows of it, up to `stop`
        "stop": "int",
    },
)
# The rows that a pass goes through: those for training, or those for validation.
ROWS = Struct(
    "Rows",
    {
        "cursor": "Cursor*",
        "x": "real*",
        "cells": "int",  # in each row of x
        "y": "real*",
        "count": "int",
        "batch": "int",
        "shards": "int",
        "first_shard": "int",  # this worker's, up to `stop_shard`
        "stop_shard": "int",
        "losses": "real*",  # in the order in which the rows are met
        "order": "long long*",  # training alone has this and the next three
        "weights": "real*",
        "steps": "real*",
        "keys": "unsigned*",
        "hidden_layers": "int",
        "z": "real*",  # validation alone has this
        "word_starts": "long long*",  # these three are its Bags
        "words": "int*",
        "word_values": "real*",
    },
)
LAYER = Struct(
    "Layer",
    {
        "number": "int",
        "fan_in": "int",  # of the first layer, the plain inputs alone
        "fan_out": "int",
        "activation": "int",
        "drop_below": "unsigned",
        "keep_scale": "double",
        "units": "int",  # fan_out, without any linear path
        "begun": "real*",  # a share of z that its product goes on from, if there is one
        "begun_stride": "long long",
        "linear_deltas": "real*",  # where the last layer's are copied to, for a linear path. Its stride is the same
        "stride_above": "long long",
        "weights": "real*",
        "gradient": "real*",  # that of this worker's first shard
        "gradient_stride": "long long",  # from one shard's to the next
        "inputs": "real*",
        "input_stride": "long long",
        "outputs": "real*",
        "slopes": "real*",
        "deltas": "real*",
        "stride": "long long",  # of the weights, the gradient, and the buffers from `outputs` on
        "passes_back": "int",  # whether a stage turns its errors into its deltas
        **dict.fromkeys(stages.FIELDS, "real*"),
    },
)
# A table's columns that are looked up: binned numbers, then categories. A bin is a ramp or a level.
LOOKUPS = Struct(
    "Lookups",
    {
        "columns": "int",
        "numbers": "int",
        "starts": "int*",  # each column's first bin, and the end of the last
        "column_of": "int*",  # for each bin, as are the next three
        "negated_centres": "real*",
        "weights": "real*",
        "gradient": "real*",
        "sums": "real*",  # the running sums of each number's weights, from 0
        "constant": "real*",  # what the centres add to each unit's z
        "cells": "real*",  # (columns, capacity): the batch's
        "sorted_rows": "int*",  # (columns, capacity): its rows from the top bin down
        "members": "int*",  # for each column, how many rows are in any bin
        "capacity": "long long",
        "scaled_centres": "real*",  # the negated ones, times their factors
        "scale_count": "int",  # the table's columns, if they are scaled
        "scales": "real*",
        "owners": "int*",  # see Packing
        "members_of_scales": "int*",
        "member_starts": "int*",
        "products": "real*",  # of weights and their gradients, for each unit of each lookup and bag
    },
)
# A table's words. Those of each batch of an epoch are listed in `found`, in order, one batch after another.
WORDS = Struct(
    "Words",
    {
        "bags": "int",
        "bag_of_word": "int*",
        "waits": "real*",  # see Bags.waits
        "weights": "real*",
        "gradient": "real*",  # of the batch's words
        "first_of_bag": "long long*",  # where each bag's begin in `found`, for each batch
        "found": "int*",
        "row_starts": "long long*",  # where each of those has its rows and values
        "rows": "int*",
        "values": "real*",
    },
)
# Gradients of shards, to be added in the tree.
SUMS = Struct(
    "Sums",
    {
        "values": "real*",
        "size": "long long",  # of each
        "count": "int",
        "additions": "int*",  # how many follow each, when they are gone through with a stack
    },
)
STATE = Struct(
    "State",
    {
        "rule": "int",
        "weights": "real*",  # the moments follow
        "size": "long long",
        "scales_start": "long long",
        "words_start": "long long",
        "decays": "bool*",
        "shrinks": "bool*",
    },
)
# Of a gradient.
SQUARES = Struct(
    "Squares",
    {
        "pieces": "long long*",  # for each: its start, its rows, its width, and the place of its first sum
        "sums": "real*",
        "size": "long long",
        "clip": "double",
    },
)
STRUCTS = (CURSOR, ROWS, LAYER, LOOKUPS, WORDS, SUMS, STATE, SQUARES)
