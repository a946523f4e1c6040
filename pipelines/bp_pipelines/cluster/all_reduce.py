"""Summing one run's gradients across its workers.

Workers on a node write their sums into memory that they share. Between nodes, each node's first worker, its leader,
adds what the tree allows and swaps the result through Ray's object store. A wait soon becomes a blocking read on a
socket, which takes no processor time and ends when a peer dies. The shared memory has no name, so none is left behind.
"""

import mmap
import os
import select
import tempfile
import threading
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, TypeVar

import numpy as np
import ray

from bp.arrays import HostArray
from bp.shards import Span, cover, halves, part, tree_sum

T = TypeVar("T")
_POLL_SECONDS = 0.003


class Mailbox:
    """Where other nodes' leaders leave their values, by round. A fast peer can be one round ahead."""

    def __init__(self) -> None:
        self._rounds: dict[int, dict[int, Any]] = defaultdict(dict)
        self._changed = threading.Condition()

    def put(self, round_number: int, node: int, value: Any) -> None:
        with self._changed:
            self._rounds[round_number][node] = value
            self._changed.notify()

    def take(self, round_number: int, count: int) -> dict[int, Any]:
        with self._changed:  # if a peer has died, the driver ends this wait by ending the worker
            self._changed.wait_for(lambda: len(self._rounds[round_number]) == count)
            return self._rounds.pop(round_number)


def _nameless_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("bp-gradients")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def _await_signal(link: Connection) -> None:
    """Polls for a moment first, giving way to any other work: a core that has gone to sleep is slow to wake."""
    poller, until = select.poll(), time.monotonic() + _POLL_SECONDS
    poller.register(link, select.POLLIN)
    while not poller.poll(0) and time.monotonic() < until:
        os.sched_yield()
    link.recv_bytes()


def _add(left: HostArray, right: HostArray) -> HostArray:
    # Sums from the object store are read-only.
    added: HostArray = np.add(left, right, out=next((a for a in (left, right) if a.flags.writeable), None))
    return added


class RayAllReduce:
    def __init__(self, rank: int, nodes: list[range], links: list[Connection], leaders: list[Any], mailbox: Mailbox):
        """`nodes` holds each node's ranks. A leader has a link to each worker beside it; they have one, to it."""
        self.rank, self.size = rank, nodes[-1].stop
        self._node = next(number for number, ranks in enumerate(nodes) if rank in ranks)
        self._neighbours = nodes[self._node]
        self._leads = rank == self._neighbours.start
        self._links, self._leaders, self._mailbox = links, leaders, mailbox
        self._round = 0

    def open(self, shards: int, length: int, dtype: str) -> HostArray:
        self._root = (0, shards)
        owned = [part(shards, self.size, rank) for rank in self._neighbours]
        spans = [cover(each, self._root) for each in owned]
        count = sum(map(len, spans))
        size = (count + 1) * length * np.dtype(dtype).itemsize
        descriptor = _nameless_file(size) if self._leads else recv_handle(self._links[0])
        for link in self._links if self._leads else ():
            send_handle(link, descriptor, 0)
        rows = np.frombuffer(mmap.mmap(descriptor, size), dtype).reshape(count + 1, length)
        os.close(descriptor)
        self._sums = dict(zip((span for each in spans for span in each), rows[:-1], strict=True))
        self._total: HostArray = rows[-1]
        self._node_spans = cover(range(owned[0].start, owned[-1].stop), self._root)
        place = self._neighbours.index(self.rank)
        start = sum(map(len, spans[:place]))
        return rows[start : start + len(spans[place])]

    def total(self) -> HostArray:
        self._meet()
        if len(self._leaders) == 1:  # all on one node: each adds up a slice
            mine = part(len(self._total), self.size, self.rank)
            columns = slice(mine.start, mine.stop)
            self._add_up({span: each[columns] for span, each in self._sums.items()}, self._total[columns])
        elif self._leads:
            own = {span: tree_sum(span, self._sums.get, _add) for span in self._node_spans}
            self._add_up({span: value for each in self._swap(own) for span, value in each.items()}, self._total)
        self._meet()
        return self._total

    def _add_up(self, sums: dict[Span, HostArray], out: HostArray) -> None:
        if self._root in sums:  # a run with one shard, in a sweep whose other runs have more
            out[...] = sums[self._root]
        else:
            left, right = (tree_sum(half, sums.get, _add) for half in halves(self._root))
            np.add(left, right, out=out)

    def _meet(self) -> None:
        """Waits for every worker on this node."""
        for link in self._links if self._leads else ():
            _await_signal(link)
        for link in self._links:
            link.send_bytes(b"")
        if not self._leads:
            _await_signal(self._links[0])

    def share(self, value: T) -> list[T]:
        if not self._leads:
            self._links[0].send(value)
            return list(self._links[0].recv())
        values = [each for node in self._swap([value, *(link.recv() for link in self._links)]) for each in node]
        for link in self._links:
            link.send(values)
        return values

    def _swap(self, value: T) -> list[T]:
        """Every leader's value, by node."""
        if len(self._leaders) == 1:
            return [value]
        self._round += 1
        stored = ray.put(value)
        for node, leader in enumerate(self._leaders):
            if node != self._node:
                leader.deliver.remote(self._round, self._node, stored)
        values = self._mailbox.take(self._round, len(self._leaders) - 1) | {self._node: value}
        return [values[node] for node in sorted(values)]
