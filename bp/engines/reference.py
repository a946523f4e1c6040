"""The `numpy` engine: backprop.py as it stands, which is the reference for the others."""

import math
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bp import blas, optimizers, randomness
from bp.arrays import HostArray
from bp.backprop import backward, forward
from bp.engines.interface import VALID_BLOCK, AllReduce, Epoch, Tally, own_spans, own_valid_rows
from bp.problem import Dataset, Plan, row_weights
from bp.readings import Seen
from bp.shards import Span, part, tree_sum
from bp.tables import CompactRows, Densifier, as_compact


@cache
def _numpy_platform() -> str:
    pools = [pool for pool in blas.thread_pools().info() if "numpy" in pool["filepath"]]
    kernels = "".join(f", {pool['internal_api']} {pool['version']} for {pool.get('architecture')}" for pool in pools)
    found = np.show_config("dicts")["SIMD Extensions"].get("found") or ["baseline"]
    return f"NumPy {np.__version__} on {platform.machine()} {found[-1]}{kernels}"


class ReferenceEngine:
    def __init__(self, plan: Plan, data: Dataset, all_reduce: AllReduce | None) -> None:
        self.plan, self.all_reduce = plan, all_reduce
        self.platform: str | None = _numpy_platform()
        network, wanted, dtype = plan.network, plan.objective.wanted_outputs, plan.dtype
        table, mine = as_compact(data.train.x), own_valid_rows(len(data.valid), all_reduce)
        self.expand = Densifier(table.expansion, dtype)
        self.x, self.y = replace(table, cells=np.asarray(table.cells, dtype)), plan.training_targets(data.train.y)
        is_weighted = plan.class_weight is not None or data.train.weights is not None
        self.row_weights = row_weights(plan, data) if is_weighted else None
        self.valid_x = replace(valid := as_compact(data.valid.x)[mine], cells=np.asarray(valid.cells, dtype))
        self.valid_y = wanted(data.valid.y[mine], dtype)
        self.is_weight = network.flags("decays").astype(dtype)
        self.rates = network.flags("rate").astype(dtype) if network.scales_columns else 1
        self.column_of_input = network.input_columns.of_inputs
        rows = min(plan.batch_size, len(data.train))
        self.waits = np.ones(table.expansion.width, dtype)  # of each input
        if table.bags:
            self.waits[table.expansion.in_bags] = table.bags.waits(
                len(table.expansion.in_bags), rows, plan.optimizer.l1
            )
        self.places = {  # of the units in a batch, by the number of each block that drops some
            number: np.arange(rows * block.units, dtype=np.uint32).reshape(rows, block.units)
            for number, block in enumerate(network.blocks)
            if block.dropout
        }
        self._seen: Seen | None = None  # while an update is watched
        self.spans = own_spans(plan.shards, all_reduce)
        if all_reduce:
            self.outbox = all_reduce.open(plan.shards, network.size, dtype)

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None:
        self.weights, self.moments, self.best = weights.copy(), moments.copy(), best.copy()
        network = self.plan.network
        self.tensors, named = network.by_block(self.weights), network.named(self.weights)
        self.named = named
        self.shrunk = [named[tensor.name] for tensor in network.tensors if tensor.shrinks and self.plan.optimizer.l1]

    def keep_as_best(self) -> None:
        self.best[...] = self.weights

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        return self.weights.copy(), self.moments.copy(), self.best.copy()

    def run(self, epoch: Epoch) -> Tally:
        size, losses = self.plan.batch_size, np.zeros((len(epoch.steps), self.plan.shards))
        seen = Seen({}, {}) if epoch.watched else None
        with blas.one_thread(), np.errstate(all="ignore"):  # overflow is reported by the caller, as divergence
            for number, step in enumerate(epoch.steps):
                batch = epoch.order[number * size : (number + 1) * size]
                self._seen = seen if number in epoch.watched else None
                gradient = self._batch_gradient(batch, epoch.dropout_keys[number], losses[number])
                if seen and number == epoch.watched[-1]:
                    self._see_gradient(seen, gradient)
                with self._keeping_other_words(batch):
                    self._update(gradient, optimizers.Step(*step))
            return self._tally(losses, seen)

    @contextmanager
    def _keeping_other_words(self, batch: HostArray) -> Iterator[None]:
        """The weights and moments of words that are not in the batch stay as they are."""
        if not self.x.bags:
            yield
            return
        network, absent = self.plan.network, np.delete(self.x.expansion.in_bags, self.x.bags[batch].words)
        named = map(network.named, (self.weights, *self.moments))
        views = [each[tensor.name] for each in named for tensor in network.tensors if tensor.shrinks]
        kept = [view[:, absent] for view in views]
        yield
        for view, values in zip(views, kept, strict=True):
            view[:, absent] = values

    def _forward(
        self, rows: CompactRows, masks: Sequence[HostArray] = ()
    ) -> tuple[HostArray, list[tuple[HostArray, Any]]]:
        network, x = self.plan.network, self.expand(rows)
        if network.scales_columns:
            x = x * self.named["column_scale"][self.column_of_input]
        z, trail = forward(network.blocks, self.tensors, x, masks)
        return z + x @ self.named["linear_path"].T if network.has_linear_path else z, trail

    def _backward(self, trail: list[tuple[HostArray, Any]], delta: HostArray) -> HostArray:
        network, gradient = self.plan.network, np.empty_like(self.weights)
        backward(network.blocks, self.tensors, trail, delta, network.by_block(gradient))
        named, (x, _) = network.named(gradient), trail[0]
        if network.has_linear_path:
            named["linear_path"][...] = delta.T @ x
        if network.scales_columns:  # a scale is a factor of the gradient of each weight on its column's inputs
            products = sum(
                (self.named[each.name] * named[each.name]).sum(axis=0) for each in network.tensors if each.shrinks
            )
            scales, totals = self.named["column_scale"], np.bincount(self.column_of_input, products)
            named["column_scale"][...] = np.where(scales != 0, totals / scales, 0)
        return gradient

    def _see_slopes(self, seen: Seen, trail: list[tuple[HostArray, Any]]) -> None:
        for block, (_, kept) in zip(self.plan.network.blocks, trail, strict=True):
            if (slopes := block.slopes(kept)) is not None:
                largest = np.abs(slopes).max(axis=0, initial=0)
                seen.slopes[block.name] = np.maximum(largest, seen.slopes.get(block.name, 0))

    def _see_gradient(self, seen: Seen, gradient: HostArray) -> None:
        blocks = self.plan.network.blocks
        layers = {tensor.name: block.name for block in blocks for tensor in block.tensors()}
        for name, values in self.plan.network.named(gradient).items():
            layer = layers.get(name, blocks[0].name)
            seen.squares[layer] = seen.squares.get(layer, 0) + float(np.vdot(values, values))

    def _update(self, gradient: HostArray, step: optimizers.Step) -> None:
        if (clip := self.plan.optimizer.clip) and step.scale * (norm := math.sqrt(gradient @ gradient)) > clip:
            step = step._replace(scale=clip / norm)
        step = step._replace(rate=step.rate * self.rates)
        rule, moments = optimizers.RULES[self.plan.optimizer.rule], tuple(self.moments)
        self.weights[...], moved = optimizers.update(np, rule, self.weights, gradient, self.is_weight, moments, step)
        for moment, value in zip(moments, moved, strict=True):
            moment[...] = value
        for w in self.shrunk:
            w[...] = optimizers.shrink(np, w, step.shrinkage * self.waits)

    def _batch_gradient(self, batch: HostArray, keys: HostArray, losses: HostArray) -> HostArray:
        def leaf(span: Span) -> HostArray | None:
            shard, stop = span
            if stop - shard > 1:
                return None
            rows = part(len(batch), self.plan.shards, shard)
            return self._shard_gradient(batch, slice(rows.start, rows.stop), keys, losses[shard:stop])

        sums = [tree_sum(span, leaf, lambda left, right: np.add(left, right, out=left)) for span in self.spans]
        if not self.all_reduce:
            return sums[0]
        for slot, value in zip(self.outbox, sums, strict=True):
            slot[...] = value
        return self.all_reduce.total()

    def _shard_gradient(self, batch: HostArray, rows: slice, keys: HostArray, loss: HostArray) -> HostArray:
        if rows.start == rows.stop:
            return np.zeros_like(self.weights)
        chosen = batch[rows]
        z, trail = self._forward(self.x[chosen], self._masks(rows, keys))
        if self._seen:
            self._see_slopes(self._seen, trail)
        losses, delta = self.plan.objective.loss_and_delta(z, self.y[chosen])
        if self.row_weights is not None:
            weights = self.row_weights[chosen]
            losses, delta = losses * weights, delta * weights[:, None]
        loss[...] = losses.sum(dtype=np.float64)
        return self._backward(trail, delta)

    def _masks(self, rows: slice, keys: HostArray) -> list[HostArray]:
        blocks, real = self.plan.network.blocks, self.x.cells.dtype.type
        masks = [real(1)] * len(blocks)
        for number, places in self.places.items():
            rate, (key0, key1) = blocks[number].dropout, keys[number]
            threshold, scale = randomness.dropout_threshold(rate), real(1 / (1 - rate))
            masks[number] = randomness.dropout_mask(np, places[rows], key0, key1, threshold, scale)
        return masks

    def _tally(self, train_losses: HostArray, seen: Seen | None) -> Tally:
        z, losses = np.empty(self.valid_y.shape), np.empty(len(self.valid_y))
        for start in range(0, len(z), VALID_BLOCK):
            rows = slice(start, start + VALID_BLOCK)
            z[rows] = block = self._forward(self.valid_x[rows])[0]
            losses[rows] = self.plan.objective.loss_and_delta(block, self.valid_y[rows])[0]
        return Tally(train_losses, losses, z, bool(np.isfinite(self.weights).all()), seen)
