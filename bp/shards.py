"""How a minibatch is cut into shards, and the one binary tree in which their gradients are added.

A span is a node of that tree: the shards from `start` up to `stop`. Workers only decide who computes which
spans, so any number of them do the same additions.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

Span = tuple[int, int]
T = TypeVar("T")

# (smallest batch size, shards). Every shard costs an addition for each weight, so small batches get few.
SHARDS_BY_BATCH_SIZE = ((1, 1), (128, 2), (256, 4), (2048, 8))


def default_shards(batch_size: int, table: Sequence[tuple[int, int]] = SHARDS_BY_BATCH_SIZE) -> int:
    return max((shards for smallest, shards in table if batch_size >= smallest), default=1)


def part(count: int, parts: int, number: int) -> range:
    """Part `number` of `range(count)` cut into near-equal runs."""
    return range(count * number // parts, count * (number + 1) // parts)


def halves(span: Span) -> tuple[Span, Span]:
    start, stop = span
    middle = (start + stop) // 2
    return (start, middle), (middle, stop)


def cover(shards: range, root: Span) -> list[Span]:
    """The fewest nodes under `root` that hold exactly these shards: what their owner may add up alone."""
    if shards.start <= root[0] and root[1] <= shards.stop:
        return [root]
    if not shards or shards.stop <= root[0] or root[1] <= shards.start:
        return []
    return [span for half in halves(root) for span in cover(shards, half)]


def additions_after_each(span: Span) -> list[int]:
    """Going through a span's shards in order with a stack of sums: how many additions follow each."""
    if span[1] - span[0] == 1:
        return [0]
    left, right = map(additions_after_each, halves(span))
    return [*left, *right[:-1], right[-1] + 1]


def tree_sum(span: Span, known: Callable[[Span], T | None], add: Callable[[T, T], T]) -> T:
    """The sum at a node, descending until `known` has a value."""
    value = known(span)
    if value is not None:
        return value
    left, right = halves(span)
    return add(tree_sum(left, known, add), tree_sum(right, known, add))
