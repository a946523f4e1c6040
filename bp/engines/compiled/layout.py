"""The structures through which Python describes a run to the compiled code.

Widths are padded with zeros to a multiple of PAD. A layer's weights are kept transposed, as panels of columns, each
panel a contiguous (1 + inputs, columns) block whose first row is the bias. A row of activations is preceded by a 1,
so the bias is the first link of every chain and its gradient is one more row of the same product.

The first layer's weights on a table's ramps and levels are kept apart, after all the layers, in panels that are one
band wide and have no bias. Its row of activations holds the table's cells, of which it multiplies only the plain ones.

Gradients that go to other workers use plain (1 + inputs, padded outputs) rows, which no processor's tile shapes.
"""

from ctypes import Structure, c_double, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any, ClassVar

from bp.engines import stages

BAND_VECTORS = 4  # across a panel of weights that are looked up
TABLE_ROWS = 256  # of running sums that are used together, unless one column needs more
CHUNK = 64  # links of a sparse product that share a mask
STRIP_VECTORS = 8  # its sums, which are enough to keep the processor busy
GROUP = 16  # tiles of a gradient that are worked on together
TRAIN, SUM, APPLY, EVALUATE = range(4)  # SUM and APPLY are the halves of TRAIN, before and after an all-reduce

# What each field holds: `int`, `double`, or a pointer to numbers of some type. `real` is the run's dtype.
LAYER_FIELDS = {
    "is_first": "int",
    "fan_in": "int",
    "fan_out": "int",
    "columns": "int",  # fan_out, padded
    "units": "int",  # fan_out, without any linear path
    "unit_columns": "int",  # that, padded
    "resumes": "int",  # whether its outputs already hold a share of z when its product begins
    "stride_above": "int",
    "panel_rows": "int",  # 1 + fan_in, padded
    "weights": "real*",
    "inputs": "real*",  # at the first row's leading 1
    "input_stride": "int",
    "outputs": "real*",
    "slopes": "real*",
    "deltas": "real*",
    "stride": "int",  # of outputs, slopes and deltas
    "sparse_inputs": "int",  # whether many of them are 0
    "sparse_deltas": "int",
    "sent_at": "int",  # where this layer starts in a gradient that is exchanged
    "finish_to_train": "int",  # these three are the addresses of its stages, or 0
    "finish_to_score": "int",
    "pass_back": "int",
    "has_norm": "int",
    "drop_below": "int",
    "keep_scale": "double",
    "largest_slopes": "real*",  # of each unit, over the rows that have been watched
    **dict.fromkeys(stages.FIELDS, "real*"),
}
SETUP_FIELDS = {
    "layers": "int",  # the address of an array of Layer
    "layer_count": "int",
    "matrix_count": "int",  # the gains and the shifts follow the layers in that array
    "loss_kind": "int",
    "loss": "int",  # the address of its stage
    "rule": "int",
    "moment_stride": "int",  # from a weight to its first moment, and from there to its second
    "clip": "double",  # 0 for none
    "squares": "real*",  # of the gradient
    "watched_squares": "real*",  # those of the last watched update, which no later one overwrites
    "squares_size": "int",
    "first_watched": "int",
    "last_watched": "int",
    "x": "real*",
    "cells": "int",  # in each row of x
    "y": "real*",
    "row_weights": "real*",
    "rows": "int",
    "batch": "int",
    "shards": "int",
    "first_shard": "int",  # this worker's, up to stop_shard
    "stop_shard": "int",
    "tree": "int64*",  # for each of those: the sums that it completes, and 1 if it ends one of the worker's spans
    "order": "int64*",
    "steps": "real*",
    "keys": "uint32*",
    "shard_losses": "float64*",
    "valid_x": "real*",
    "valid_y": "real*",
    "valid_rows": "int",
    "valid_z": "real*",
    "valid_losses": "float64*",
    "capacity": "int",  # rows in each buffer of activations
    "live": "real*",  # 1 for each output unit, 0 for padding
    "row_losses": "float64*",
    "outbox": "real*",
    "total": "real*",
    "sent_size": "int",
    "threads": "int",
    "arrivals": "int64*",
    "scratch": "real*",
    "scratch_size": "int",  # for each thread: GROUP stacks of tiles, then a packed panel
    "stack_size": "int",
    "masks": "int64*",
    "masks_size": "int",  # for each thread
    "lookups": "int",  # the columns that are looked up: binned numbers, then categories
    "numbers": "int",
    "starts": "int64*",  # the first row of each in a panel of lookup_weights, and the panel's end
    "centres": "real*",  # for each of those rows
    "lookup_weights": "real*",
    "lookup_scratch": "real*",
    "lookup_scratch_size": "int",  # for each thread, as are the places
    "places": "int64*",
    "places_size": "int",
    "spans": "int",  # this worker's
    "rows_sent_at": "int",  # where the batch's rows start in a gradient that is exchanged
    "sent_row_size": "int",
    "has_linear_path": "int",
    "bags": "int",
    "vocabulary": "int",
    "bag_of_word": "int32*",
    "word_starts": "int64*",  # of the training rows, and then of the validation rows
    "words": "int32*",
    "word_values": "real*",
    "word_weights": "real*",
    "waits": "real*",  # see Bags.waits
    "sources": "int64*",  # for each row of the buffers, its place in word_starts
    "most_words": "int",  # that a batch can have, padded
    "word_places": "int64*",
    "word_places_size": "int",  # for each thread, as are the next size and the last
    "word_scratch": "real*",
    "word_scratch_size": "int",
    "scale_count": "int",  # the table's columns, if they are scaled
    "scales": "real*",
    "scale_gradients": "real*",
    "scale_sums": "real*",
    "owners": "int64*",  # see Packing
    "members": "int64*",
    "member_starts": "int64*",
    "products": "real*",  # of weights and their gradients, for each unit of each lookup and bag
    "factors": "real*",  # of each cell and bag; 1 without scales
    "factors_size": "int",
}


def _fields(kinds: dict[str, str]) -> list[tuple[str, Any]]:
    return [(name, {"int": c_int64, "double": c_double}.get(kind, c_void_p)) for name, kind in kinds.items()]


class Layer(Structure):
    _fields_: ClassVar = _fields(LAYER_FIELDS)


class Setup(Structure):
    _fields_: ClassVar = _fields(SETUP_FIELDS)


@dataclass(frozen=True)
class Product:
    """One of prediction's (see products.py).

    Its matrix lies in panels that are all a tile wide and `depth` long. `places` has the stride of `shares`.
    """

    looks_up: bool
    ARGUMENTS: ClassVar = (
        *("matrix", "depth", "columns", "rows", "terms"),
        *("shares", "places", "shares_stride", "start", "start_stride", "out", "out_stride"),
    )
