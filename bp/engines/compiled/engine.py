"""The Python side of the compiled engine: it owns the memory, and converts weights to and from the packed layout."""

import ctypes
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from bp.activations import ACTIVATIONS
from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.engines.compiled.host import MAX_TILE_ROWS, host
from bp.engines.compiled.layout import APPLY, EVALUATE, GROUP, LOSS_CODES, PAD, SUM, TRAIN, Layer, Run, padded
from bp.engines.interface import AllReduce, Epoch, Tally, own_spans, own_valid_rows
from bp.optimizers import RULES
from bp.problem import Dataset, Plan, row_weights
from bp.randomness import dropout_threshold
from bp.shards import Span, halves


def _aligned(dtype: str, *shape: int) -> HostArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _stride(width: int) -> int:
    """Room for the leading 1, and an odd number of cache lines, so that rows do not fight over cache sets."""
    return ((padded(width) // PAD + 1) | 1) * PAD


def _completed_sums(span: Span) -> list[int]:
    """Going through a span's shards in order with a stack of sums: how many additions follow each."""
    if span[1] - span[0] == 1:
        return [0]
    left, right = map(_completed_sums, halves(span))
    return [*left, *right[:-1], right[-1] + 1]


class CompiledEngine:
    platform: str | None = None

    def __init__(self, plan: Plan, data: Dataset, all_reduce: AllReduce | None, threads: int) -> None:
        self.plan, self.all_reduce, self.threads = plan, all_reduce, threads
        self._work, self._panel = library.work(plan.dtype), host().panel(plan.dtype)
        self._helpers = ThreadPoolExecutor(threads) if threads > 1 else None
        self._run, self._arrays = Run(), dict[Any, HostArray]()
        network, dtype, batch = plan.network, plan.dtype, min(plan.batch_size, len(data.train))
        valid, spans = own_valid_rows(len(data.valid), all_reduce), own_spans(plan.shards, all_reduce)
        self._valid_z = np.empty((valid.stop - valid.start, network.widths[-1]), dtype)
        self._valid_losses = np.empty(len(self._valid_z))
        self._arrivals = _aligned("int64", 8)
        capacity = max(batch, 48 * threads)
        stack_size = (plan.shards.bit_length() + 1) * MAX_TILE_ROWS * self._panel + PAD
        scratch_size = GROUP * stack_size + self._panel * max(capacity, *map(padded, network.widths[1:]))
        tree = [(sums, at == span[1]) for span in spans for at, sums in enumerate(_completed_sums(span), span[0] + 1)]
        self._set(
            activation=list(ACTIVATIONS).index(network.activation),
            loss=LOSS_CODES.index((network.loss, network.output)),
            rule=list(RULES).index(plan.optimizer.rule),
            drop_below=int(dropout_threshold(network.dropout)),
            keep_scale=1 / (1 - network.dropout),
            x=np.ascontiguousarray(data.train.x, dtype),
            y=network.targets(data.train.y, dtype),
            row_weights=row_weights(plan, data),
            rows=len(data.train),
            batch=batch,
            shards=plan.shards,
            first_shard=spans[0][0] if spans else 0,
            stop_shard=spans[-1][1] if spans else 0,
            tree=np.array(tree, np.int64),
            valid_x=np.ascontiguousarray(data.valid.x[valid], dtype),
            valid_y=network.targets(data.valid.y[valid], dtype),
            valid_rows=len(self._valid_z),
            valid_z=self._valid_z,
            valid_losses=self._valid_losses,
            capacity=capacity,
            targets=_aligned(dtype, capacity, _stride(network.widths[-1])),
            live=(np.arange(padded(network.widths[-1])) < network.widths[-1]).astype(dtype),
            row_losses=np.zeros(capacity),
            threads=threads,
            arrivals=self._arrivals,
            scratch=_aligned(dtype, threads, scratch_size),
            scratch_size=scratch_size,
            stack_size=stack_size,
        )
        self._lay_out_layers(capacity)
        if all_reduce:
            self._set(outbox=all_reduce.open(plan.shards, self._run.sent_size, dtype))

    def _set(self, into: ctypes.Structure | None = None, **fields: Any) -> None:
        """An array is stored as its address, and kept alive."""
        into = into or self._run
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._arrays[ctypes.addressof(into), name], value = value, value.ctypes.data
            setattr(into, name, value)

    def _lay_out_layers(self, capacity: int) -> None:
        widths, dtype = self.plan.network.widths, self.plan.dtype
        size = sum((1 + padded(fan_in)) * padded(fan_out) for fan_in, fan_out in pairwise(widths))
        self._state = _aligned(dtype, 1 + RULES[self.plan.optimizer.rule].moments, _stride(size))
        self._best = np.zeros_like(self._state[0])
        self._layers = (Layer * (len(widths) - 1))()
        activations = [_aligned(dtype, capacity, _stride(width)) for width in widths]
        for buffer in activations:
            buffer[:, PAD - 1] = 1
        start = sent = 0
        for layer, (fan_in, fan_out), (below, above) in zip(
            self._layers, pairwise(widths), pairwise(activations), strict=True
        ):
            self._set(layer, fan_in=fan_in, fan_out=fan_out, columns=padded(fan_out), panel_rows=1 + padded(fan_in))
            self._set(layer, weights=self._state[0, start:], sent_at=sent, is_first=start == 0)
            self._set(layer, inputs=below[:, PAD - 1 :], input_stride=below.shape[1])
            self._set(layer, outputs=above[:, PAD:], stride=above.shape[1])
            self._set(layer, slopes=_aligned(dtype, *above.shape), deltas=_aligned(dtype, *above.shape))
            start, sent = start + layer.panel_rows * layer.columns, sent + (1 + fan_in) * layer.columns
        self._set(layers=ctypes.addressof(self._layers), layer_count=len(self._layers))
        self._set(moment_stride=self._state.shape[1], sent_size=sent)

    def _matching(self, packed: HostArray, flat: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
        """Pairs of views that hold the same parameters in the two layouts."""
        start = 0
        for layer, (w, b) in zip(self._layers, self.plan.network.layers(flat), strict=True):
            for column in range(0, layer.columns, self._panel):
                size = layer.panel_rows * min(self._panel, layer.columns - column)
                panel, units = (
                    packed[start : start + size].reshape(layer.panel_rows, -1),
                    slice(column, column + self._panel),
                )
                yield panel[0, : len(b[units])], b[units]
                yield panel[1 : 1 + layer.fan_in, : len(b[units])], w[units].T
                start += size

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None:
        for packed, flat in zip((*self._state, self._best), (weights, *moments, best), strict=True):
            for inside, outside in self._matching(packed, flat):
                inside[...] = outside

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        flats = np.empty((len(self._state) + 1, self.plan.network.size), self.plan.dtype)
        for packed, flat in zip((*self._state, self._best), flats, strict=True):
            for inside, outside in self._matching(packed, flat):
                outside[...] = inside
        return flats[0], flats[1:-1], flats[-1]

    def keep_as_best(self) -> None:
        self._best[...] = self._state[0]

    def run(self, epoch: Epoch) -> Tally:
        updates = len(epoch.steps)
        losses = np.zeros((updates, self.plan.shards))
        self._set(order=epoch.order, steps=epoch.steps, keys=epoch.dropout_keys, shard_losses=losses)
        if self.all_reduce:
            for update in range(updates):
                self._call(SUM, update, update + 1)
                self._set(total=self.all_reduce.total())
                self._call(APPLY, update, update + 1)
        else:
            self._call(TRAIN, 0, updates)
        if len(self._valid_z):
            self._call(EVALUATE, 0, 0)
        return Tally(losses, self._valid_losses, self._valid_z, bool(np.isfinite(self._state[0]).all()))

    def _call(self, mode: int, first: int, stop: int) -> None:
        self._arrivals[0] = 0

        def work(thread: int) -> None:
            self._work(ctypes.addressof(self._run), mode, thread, first, stop)

        list(self._helpers.map(work, range(self.threads))) if self._helpers else work(0)
