"""The Python side of the compiled engine: it owns the memory and describes it to the compiled code."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp.engines import stages
from bp.engines.compiled import library
from bp.engines.compiled.host import MAX_TILE_ROWS, host
from bp.engines.compiled.layout import (
    APPLY,
    BAND_VECTORS,
    CHUNK,
    EVALUATE,
    GROUP,
    STRIP_VECTORS,
    SUM,
    TABLE_ROWS,
    TRAIN,
    Layer,
    Setup,
)
from bp.engines.compiled.memory import aligned, row_stride
from bp.engines.interface import AllReduce, Epoch, Tally, dense_layers, own_spans, own_valid_rows
from bp.engines.packing import PAD, Packing, padded
from bp.extended import Extended
from bp.formulas import activation_of
from bp.optimizers import RULES, Step
from bp.problem import Dataset, Plan, row_weights
from bp.randomness import dropout_threshold
from bp.readings import Seen
from bp.shards import additions_after_each
from bp.tables import Bags, Expansion, as_compact


class CompiledEngine:
    platform: str | None = None

    def __init__(self, plan: Plan, data: Dataset, all_reduce: AllReduce | None, threads: int) -> None:
        self.plan, self.all_reduce, self.threads = plan, all_reduce, threads
        self._work, self._panel = library.work(plan.dtype), host().panel(plan.dtype)
        self._band = BAND_VECTORS * host().lanes(plan.dtype)
        self._helpers = ThreadPoolExecutor(threads) if threads > 1 else None
        self._run, self._arrays = Setup(), dict[Any, HostArray]()
        network, dtype, batch = plan.network, plan.dtype, min(plan.batch_size, len(data.train))
        valid, spans = own_valid_rows(len(data.valid), all_reduce), own_spans(plan.shards, all_reduce)
        table, valid_table = as_compact(data.train.x), as_compact(data.valid.x)[valid]
        blocks, self._kernels = dense_layers(network, "cpu"), list[library.Loaded]()
        self._packing = Packing(network, blocks, table.expansion, self._panel, self._band)
        self._valid_z = np.empty((valid.stop - valid.start, network.outputs), dtype)
        self._valid_losses = np.empty(len(self._valid_z))
        self._arrivals, self._squares = aligned("int64", 8), np.zeros(len(self._packing.layers_of_squares), dtype)
        capacity = max(batch, 48 * threads)
        stack_size = (plan.shards.bit_length() + 1) * MAX_TILE_ROWS * self._panel + PAD
        strip, widest = (
            STRIP_VECTORS * host().lanes(dtype),
            max(padded(each.fan_out) for each in self._packing.matrices),
        )
        strips_size = (plan.shards.bit_length() + 2) * CHUNK * strip
        scratch_size = GROUP * stack_size + max(self._panel * capacity, strip * widest, strips_size)
        masks_size = (capacity // CHUNK + plan.shards + 1) * (widest + CHUNK)
        tree = [
            (sums, at == span[1]) for span in spans for at, sums in enumerate(additions_after_each(span), span[0] + 1)
        ]
        self._set(
            rule=list(RULES).index(plan.optimizer.rule),
            clip=plan.optimizer.clip or 0,
            squares=np.zeros_like(self._squares),
            watched_squares=self._squares,
            squares_size=len(self._squares),
            x=np.ascontiguousarray(table.cells, dtype),
            cells=table.expansion.cells,
            y=plan.training_targets(data.train.y),
            row_weights=row_weights(plan, data),
            rows=len(data.train),
            batch=batch,
            shards=plan.shards,
            first_shard=spans[0][0] if spans else 0,
            stop_shard=spans[-1][1] if spans else 0,
            spans=len(spans),
            tree=np.array(tree, np.int64),
            valid_x=np.ascontiguousarray(valid_table.cells, dtype),
            valid_y=plan.objective.wanted_outputs(data.valid.y[valid], dtype),
            valid_rows=len(self._valid_z),
            valid_z=self._valid_z,
            valid_losses=self._valid_losses,
            capacity=capacity,
            live=(np.arange(padded(network.outputs)) < network.outputs).astype(dtype),
            row_losses=np.zeros(capacity),
            sources=np.zeros(capacity, np.int64),
            has_linear_path=network.has_linear_path,
            threads=threads,
            arrivals=self._arrivals,
            scratch=aligned(dtype, threads, scratch_size),
            scratch_size=scratch_size,
            stack_size=stack_size,
            masks=aligned("int64", threads, masks_size),
            masks_size=masks_size,
        )
        self._lay_out_matrices()
        self._lay_out_rows(blocks, capacity)
        self._lay_out_stages(blocks)
        if not all_reduce:  # a gradient that is measured is first written out whole
            self._set(outbox=(whole := aligned(dtype, self._run.sent_size)), total=whole)
        self._lay_out_scales(table.expansion)
        if not table.expansion.is_all_plain:
            self._lay_out_lookups(table.expansion)
        if table.bags and valid_table.bags:
            self._lay_out_words(table.expansion, table.bags, valid_table.bags)
        if all_reduce:
            self._set(outbox=all_reduce.open(plan.shards, self._run.sent_size, dtype))

    def _set(self, into: ctypes.Structure | None = None, **fields: Any) -> None:
        """An array is stored as its address, and kept alive."""
        into = into or self._run
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._arrays[ctypes.addressof(into), name], value = value, value.ctypes.data
            setattr(into, name, value)

    def _address_of(self, stage: stages.Stage | None) -> int:
        if stage is None:
            return 0
        self._kernels.append(library.kernel(stage, self.plan.dtype))
        return self._kernels[-1].address

    def _lay_out_matrices(self) -> None:
        packing, sent = self._packing, 0
        self._state = aligned(self.plan.dtype, 1 + RULES[self.plan.optimizer.rule].moments, row_stride(packing.size))
        self._best = np.zeros_like(self._state[0])
        self._layers = (Layer * len(packing.matrices))()
        for layer, (_, _, fan_in, fan_out, start) in zip(self._layers, packing.matrices, strict=True):
            self._set(layer, fan_in=fan_in, fan_out=fan_out, columns=padded(fan_out), panel_rows=1 + padded(fan_in))
            self._set(
                layer, weights=self._state[0, start:], sent_at=sent, is_first=start == 0, stride=row_stride(fan_out)
            )
            self._set(layer, units=fan_out, unit_columns=padded(fan_out))
            sent += (1 + fan_in) * layer.columns
        self._set(layers=ctypes.addressof(self._layers), matrix_count=len(self._layers))
        self._set(moment_stride=self._state.shape[1], sent_size=sent)

    def _lay_out_rows(self, blocks: list[Extended], capacity: int) -> None:
        dtype, widths = self.plan.dtype, [self._run.cells, *(each.fan_out for each in self._layers[: len(blocks)])]
        activations = [aligned(dtype, capacity, row_stride(width)) for width in widths]
        for buffer in activations:
            buffer[:, PAD - 1] = 1
        for layer, block, (below, above) in zip(self._layers, blocks, pairwise(activations), strict=False):
            self._set(layer, inputs=below[:, PAD - 1 :], input_stride=below.shape[1])
            self._set(layer, bypass=below[:, PAD:], outputs=above[:, PAD:])
            self._set(layer, units=block.units, unit_columns=padded(block.units))
            self._set(layer, **{name: aligned(dtype, *above.shape) for name in stages.own_buffers(block)})
        for own, matrix in zip(self._layers, self._packing.matrices, strict=True):
            if matrix.vector:
                layer = self._layers[matrix.layer]
                self._set(layer, **{matrix.vector: own.weights})
                self._set(own, inputs=layer.inputs, input_stride=layer.input_stride)  # for their leading 1
                self._set(own, deltas=getattr(layer, f"{matrix.vector}_deltas"), stride=layer.stride)
        self._layers[len(blocks) - 1].resumes = self.plan.network.has_linear_path

    def _lay_out_stages(self, blocks: list[Extended]) -> None:
        self._largest_slopes = {}
        for (layer, above), (block, block_above) in zip(pairwise(self._layers), pairwise(blocks), strict=False):
            assert block.activation
            has_zeros, slopes = activation_of(block.activation).is_often_zero, aligned(self.plan.dtype, layer.columns)
            self._largest_slopes[block.name] = slopes[: block.units]
            self._set(above, sparse_inputs=has_zeros and not block.is_residual)
            self._set(
                layer,
                sparse_deltas=has_zeros and not block.norm,
                finish_to_train=self._address_of(stages.Finish.of(block, drops=block.dropout > 0, trains=True)),
                finish_to_score=self._address_of(stages.Finish.of(block, drops=False, trains=False)),
                pass_back=self._address_of(stages.PassBack.of(block, block_above)),
                has_norm=block.norm is not None,
                drop_below=int(dropout_threshold(block.dropout)),
                keep_scale=1 / (1 - block.dropout),
                largest_slopes=slopes,
                errors_above=above.errors,
                stride_above=above.stride,
            )
        score, last = stages.Score.of(self.plan.objective), self._layers[len(blocks) - 1]
        has_a_stage = score.kind != stages.SOFTMAX_CROSS_ENTROPY
        self._set(loss_kind=score.kind, loss=self._address_of(score if has_a_stage else None), layer_count=len(blocks))
        self._set(last, loss_parameters=stages.padded_parameters(self.plan.objective).astype(self.plan.dtype))

    def _lay_out_lookups(self, expansion: Expansion) -> None:
        counts, dtype = [len(inputs) for inputs in (*expansion.ramps, *expansion.levels)], self.plan.dtype
        places_size = max(counts, default=0) + 1 + self._run.capacity * len(counts)
        table_size = max(max(counts, default=0) + 1, TABLE_ROWS) * self._band
        self._layers[0].resumes = True
        scratch_size = self._layers[0].columns + padded(self._run.capacity * len(counts)) + table_size
        row_size, gradients_size = self._layers[0].columns + padded(len(counts)), self._run.sent_size
        self._set(
            lookups=len(counts),
            numbers=len(expansion.ramps),
            starts=np.cumsum([0, *counts], dtype=np.int64),
            centres=expansion.centres[expansion.looked_up].astype(dtype),
            lookup_weights=self._state[0, self._packing.lookups_start :],
            lookup_scratch=aligned(dtype, self.threads, scratch_size),
            lookup_scratch_size=scratch_size,
            places=aligned("int64", self.threads, places_size),
            places_size=places_size,
            rows_sent_at=gradients_size,
            sent_row_size=row_size,
            sent_size=gradients_size + self._run.batch * row_size,
        )

    def _lay_out_scales(self, expansion: Expansion) -> None:
        packing, dtype, cells_and_bags = self._packing, self.plan.dtype, expansion.cells + len(expansion.bags)
        self._set(factors=np.ones((self.threads, padded(cells_and_bags)), dtype), factors_size=padded(cells_and_bags))
        if packing.scale_count:
            members, member_starts = packing.members
            self._set(
                scale_count=packing.scale_count,
                scales=self._state[0, packing.scales_start :],
                scale_gradients=aligned(dtype, padded(packing.scale_count)),
                scale_sums=aligned(dtype, self.threads, PAD),
                owners=packing.owners,
                members=members,
                member_starts=member_starts,
                products=aligned(dtype, cells_and_bags - len(expansion.plain), self._layers[0].columns),
            )

    def _lay_out_words(self, expansion: Expansion, training: Bags, valid: Bags) -> None:
        bags = Bags.below_each_other([training, valid])
        vocabulary, most_words = len(expansion.in_bags), padded(bags.most_in(self._run.batch))
        places_size, scratch_size = (
            2 * most_words + vocabulary + vocabulary // 64 + 1,
            most_words + self._layers[0].columns + padded(len(Step._fields)),
        )
        self._set(
            bags=len(expansion.bags),
            vocabulary=vocabulary,
            bag_of_word=expansion.bag_of_word,
            word_starts=bags.starts,
            words=bags.words,
            word_values=bags.values.astype(self.plan.dtype, copy=False),
            word_weights=self._state[0, self._packing.words_start :],
            waits=training.waits(vocabulary, self._run.batch, self.plan.optimizer.l1).astype(self.plan.dtype),
            most_words=most_words,
            word_places=aligned("int64", self.threads, places_size),
            word_places_size=places_size,
            word_scratch=aligned(self.plan.dtype, self.threads, scratch_size),
            word_scratch_size=scratch_size,
        )

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None:
        for packed, flat in zip((*self._state, self._best), (weights, *moments, best), strict=True):
            self._packing.pack(flat, packed)

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        flats = np.empty((len(self._state) + 1, self.plan.network.size), self.plan.dtype)
        for packed, flat in zip((*self._state, self._best), flats, strict=True):
            self._packing.unpack(packed, flat)
        return flats[0], flats[1:-1], flats[-1]

    def keep_as_best(self) -> None:
        self._best[...] = self._state[0]

    def run(self, epoch: Epoch) -> Tally:
        updates = len(epoch.steps)
        losses = np.zeros((updates, self.plan.shards))
        self._set(order=epoch.order, steps=epoch.steps, keys=epoch.dropout_keys, shard_losses=losses)
        self._run.first_watched, self._run.last_watched = epoch.watched.start, epoch.watched.stop - 1
        if self.all_reduce:
            for update in range(updates):
                self._call(SUM, update, update + 1)
                self._set(total=self.all_reduce.total())
                self._call(APPLY, update, update + 1)
        else:
            self._call(TRAIN, 0, updates)
        if len(self._valid_z):
            self._call(EVALUATE, 0, 0)
        seen = self._seen() if epoch.watched else None
        return Tally(losses, self._valid_losses, self._valid_z, bool(np.isfinite(self._state[0]).all()), seen)

    def _seen(self) -> Seen:
        slopes = {name: each.copy() for name, each in self._largest_slopes.items()}
        for each in self._largest_slopes.values():
            each.fill(0)
        return Seen(self._packing.squares_by_layer(self._squares), slopes)

    def _call(self, mode: int, first: int, stop: int) -> None:
        self._arrivals[0] = 0

        def work(thread: int) -> None:
            self._work(ctypes.addressof(self._run), mode, thread, first, stop)

        if self._helpers:
            list(self._helpers.map(work, range(self.threads)))
        else:
            work(0)
