"""Summing one run's gradients across its workers.

Workers on a node write their sums into memory that they share, and the node's first worker, its leader, adds what
the tree allows. Leaders then swap those sums through Ray's object store. Waiting is a blocking read on a socket, so
it takes no processor time and ends when a peer dies. The shared memory has no name, so none can be left behind.
"""

import mmap
import os
import tempfile
import threading
from collections import defaultdict
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, TypeVar

import numpy as np
import ray

from bp.arrays import HostArray
from bp.shards import Span, cover, part, tree_sum

T = TypeVar("T")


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


def _add(left: HostArray, right: HostArray) -> HostArray:
    # Sums from the object store are read-only.
    added: HostArray = np.add(left, right, out=next((a for a in (left, right) if a.flags.writeable), None))
    return added


class RayTeam:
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
        if not self._leads:
            self._links[0].send_bytes(b"")
            self._links[0].recv_bytes()
            return self._total
        for link in self._links:
            link.recv_bytes()
        sums: dict[Span, HostArray] = {}
        for each in self._swap({span: tree_sum(span, self._sums.get, _add) for span in self._node_spans}):
            sums |= each
        self._total[...] = tree_sum(self._root, sums.get, _add)
        for link in self._links:
            link.send_bytes(b"")
        return self._total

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
