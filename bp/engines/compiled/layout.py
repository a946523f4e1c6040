"""The structures through which Python describes a run to the compiled code.

Widths are padded with zeros to a multiple of PAD. A layer's weights are kept transposed, as panels of columns, each
panel a contiguous (1 + inputs, columns) block whose first row is the bias. A row of activations is preceded by a 1,
so the bias is the first link of every chain and its gradient is one more row of the same product.

Gradients that go to other workers use plain (1 + inputs, padded outputs) rows, which no processor's tile shapes.
"""

from ctypes import Structure, c_double, c_int64, c_void_p
from typing import Any, ClassVar

from bp.losses import ELEMENTWISE

PAD = 16
GROUP = 16  # tiles of a gradient that are worked on together
TRAIN, SUM, APPLY, EVALUATE = range(4)  # SUM and APPLY are the halves of TRAIN, before and after an all-reduce
LOSS_CODES = [*ELEMENTWISE, ("cross_entropy", "softmax"), ("squared", "softmax")]

# What each field holds: `int`, `double`, or a pointer to numbers of some type. `real` is the run's dtype.
LAYER_FIELDS = {
    "is_first": "int",
    "fan_in": "int",
    "fan_out": "int",
    "columns": "int",  # fan_out, padded
    "panel_rows": "int",  # 1 + fan_in, padded
    "weights": "real*",
    "inputs": "real*",  # at the first row's leading 1
    "input_stride": "int",
    "outputs": "real*",
    "slopes": "real*",
    "deltas": "real*",
    "stride": "int",  # of outputs, slopes and deltas
    "sent_at": "int",  # where this layer starts in a gradient that is exchanged
}
RUN_FIELDS = {
    "layers": "int",  # the address of an array of Layer
    "layer_count": "int",
    "activation": "int",
    "loss": "int",
    "rule": "int",
    "moment_stride": "int",  # from a weight to its first moment, and from there to its second
    "drop_below": "int",
    "keep_scale": "double",
    "x": "real*",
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
    "targets": "real*",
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
}


def _fields(kinds: dict[str, str]) -> list[tuple[str, Any]]:
    return [(name, {"int": c_int64, "double": c_double}.get(kind, c_void_p)) for name, kind in kinds.items()]


class Layer(Structure):
    _fields_: ClassVar = _fields(LAYER_FIELDS)


class Run(Structure):
    _fields_: ClassVar = _fields(RUN_FIELDS)


def padded(width: int) -> int:
    return -(-width // PAD) * PAD
