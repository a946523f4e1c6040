"""The reference engine: backprop.py on NumPy, or on CuPy with everything resident on the device."""

import platform
from functools import cache

import numpy as np

from bp import blas, optimizers, randomness
from bp.arrays import Array, ArrayModule, HostArray, fused
from bp.backprop import backward, forward
from bp.engines.interface import VALID_BLOCK, AllReduce, Epoch, Tally, own_spans, own_valid_rows
from bp.problem import Dataset, Plan, row_weights
from bp.shards import Span, part, tree_sum
from bp.tables import Expander, as_compact


@cache
def _numpy_platform() -> str:
    pools = [pool for pool in blas.thread_pools().info() if "numpy" in pool["filepath"]]
    kernels = "".join(f", {pool['internal_api']} {pool['version']} for {pool.get('architecture')}" for pool in pools)
    found = np.show_config("dicts")["SIMD Extensions"].get("found") or ["baseline"]
    return f"NumPy {np.__version__} on {platform.machine()} {found[-1]}{kernels}"


def _update(xp: ArrayModule, rule: optimizers.Rule, w: Array, g: Array, is_weight: Array, *rest: Array) -> Array:
    moments, step = rest[: rule.moments], optimizers.Step(*rest[rule.moments :])
    w, new_moments = optimizers.update(xp, rule, w, g, is_weight, moments, step)
    return w, *new_moments


class VectorisedEngine:
    def __init__(self, xp: ArrayModule, plan: Plan, data: Dataset, all_reduce: AllReduce | None) -> None:
        self.xp, self.plan, self.all_reduce = xp, plan, all_reduce
        self.platform: str | None = _numpy_platform() if xp is np else xp.platform()
        network, wanted, dtype = plan.network, plan.objective.wanted_outputs, plan.dtype
        table, mine = as_compact(data.train.x), own_valid_rows(len(data.valid), all_reduce)
        upload = np.asarray if xp is np else xp.upload
        if xp is not np:
            xp.check_memory(plan.bytes_needed(len(data.train) + mine.stop - mine.start, table.expansion.cells))
        self.expand = Expander(xp, table.expansion, dtype)
        self.x, self.y = upload(table.cells, dtype), upload(wanted(data.train.y, dtype), dtype)
        is_weighted = plan.class_weight is not None or data.train.weights is not None
        self.row_weights = upload(row_weights(plan, data), dtype) if is_weighted else None
        self.valid_x = upload(as_compact(data.valid.x).cells[mine], dtype)
        self.valid_y = upload(wanted(data.valid.y[mine], dtype), dtype)
        self.is_weight = xp.zeros(network.size, dtype)
        for tensor, view in zip(network.tensors, network.named(self.is_weight).values(), strict=True):
            view[...] = int(tensor.decays)
        rows = min(plan.batch_size, len(data.train))
        self.places = {  # of the units in a batch, by the number of each block that drops some
            number: xp.arange(rows * block.units, dtype=np.uint32).reshape(rows, block.units)
            for number, block in enumerate(network.blocks)
            if block.dropout
        }
        self.spans = own_spans(plan.shards, all_reduce)
        if all_reduce:
            self.outbox = all_reduce.open(plan.shards, network.size, dtype)

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None:
        self.weights, self.moments, self.best = (self.xp.array(a) for a in (weights, moments, best))
        network = self.plan.network
        self.tensors, named = network.by_block(self.weights), network.named(self.weights)
        self.shrunk = [named[tensor.name] for tensor in network.tensors if tensor.shrinks and self.plan.optimizer.l1]

    def keep_as_best(self) -> None:
        self.best[...] = self.weights

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        return self._to_host(self.weights), self._to_host(self.moments), self._to_host(self.best)

    def run(self, epoch: Epoch) -> Tally:
        xp, plan = self.xp, self.plan
        update, moments = fused(xp, _update, optimizers.RULES[plan.optimizer.rule]), tuple(self.moments)
        order = xp.asarray(epoch.order)
        losses = xp.zeros((len(epoch.steps), plan.shards), np.float64)
        with blas.one_thread(), np.errstate(all="ignore"):  # overflow is reported by the caller, as divergence
            for number, step in enumerate(epoch.steps):
                batch = order[number * plan.batch_size : (number + 1) * plan.batch_size]
                gradient = self._batch_gradient(batch, epoch.dropout_keys[number], losses[number])
                update(self.weights, gradient, self.is_weight, *moments, *step, out=(self.weights, *moments))
                for w in self.shrunk:
                    w[...] = fused(xp, optimizers.shrink)(w, optimizers.Step(*step).shrinkage)
            return self._tally(losses)

    def _batch_gradient(self, batch: Array, keys: HostArray, losses: Array) -> Array:
        def leaf(span: Span) -> Array | None:
            shard, stop = span
            if stop - shard > 1:
                return None
            rows = part(len(batch), self.plan.shards, shard)
            return self._shard_gradient(batch, slice(rows.start, rows.stop), keys, losses[shard:stop])

        sums = [tree_sum(span, leaf, lambda left, right: self.xp.add(left, right, out=left)) for span in self.spans]
        if not self.all_reduce:
            return sums[0]
        for slot, value in zip(self.outbox, sums, strict=True):
            slot[...] = self._to_host(value)
        return self.xp.asarray(self.all_reduce.total())

    def _shard_gradient(self, batch: Array, rows: slice, keys: HostArray, loss: Array) -> Array:
        xp, network = self.xp, self.plan.network
        if rows.start == rows.stop:
            return xp.zeros_like(self.weights)
        chosen = batch[rows]
        z, trail = forward(xp, network.blocks, self.tensors, self.expand(self.x[chosen]), self._masks(rows, keys))
        losses, delta = self.plan.objective.loss_and_delta(xp, z, self.y[chosen])
        if self.row_weights is not None:
            weights = self.row_weights[chosen]
            losses, delta = losses * weights, delta * weights[:, None]
        loss[...] = losses.sum(dtype=np.float64)
        gradient = xp.empty_like(self.weights)
        backward(xp, network.blocks, self.tensors, trail, delta, network.by_block(gradient))
        return gradient

    def _masks(self, rows: slice, keys: HostArray) -> list[Array]:
        blocks, real = self.plan.network.blocks, self.x.dtype.type
        masks = [real(1)] * len(blocks)
        for number, places in self.places.items():
            threshold, scale = randomness.dropout_threshold(rate := blocks[number].dropout), real(1 / (1 - rate))
            masks[number] = fused(self.xp, randomness.dropout_mask)(places[rows], *keys[number], threshold, scale)
        return masks

    def _tally(self, train_losses: Array) -> Tally:
        xp, network = self.xp, self.plan.network
        z = xp.empty_like(self.valid_y)
        losses = xp.empty(len(z), z.dtype)
        for start in range(0, len(z), VALID_BLOCK):
            rows = slice(start, start + VALID_BLOCK)
            z[rows] = forward(xp, network.blocks, self.tensors, self.expand(self.valid_x[rows]))[0]
            losses[rows] = self.plan.objective.loss_and_delta(xp, z[rows], self.valid_y[rows])[0]
        # One transfer, so that a GPU is waited for once an epoch.
        pieces = [train_losses, losses, z, xp.isfinite(self.weights).all()]
        packed = self._to_host(xp.concatenate([piece.ravel().astype(np.float64) for piece in pieces]))
        train, valid, outputs, finite = np.split(packed, np.cumsum([piece.size for piece in pieces[:-1]]))
        return Tally(train.reshape(train_losses.shape), valid, outputs.reshape(z.shape), bool(finite[0]))

    def _to_host(self, array: Array) -> HostArray:
        copy: HostArray = array.copy() if self.xp is np else self.xp.asnumpy(array)
        return copy
