"""Asking Ray for places for worker groups. A request that has to wait is what an autoscaler adds nodes for.

A run's workers are reserved all together or not at all, so that two runs never hold half each.
"""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group

from bp_pipelines.cluster.nodes import KEPT_FOR, Nodes

_ONE_NODE_SECONDS = 2.0  # how long a run waits for a place on a single node, before it takes several
_GROWTH = 128  # groups that are asked for beyond twice what the cluster holds


@dataclass
class Reservation:
    group: Any
    granted: Any  # a reference that is ready once it has a place
    avoids: frozenset[str]  # nodes
    one_node_until: float | None
    nodes: Counter[str] = field(default_factory=Counter)  # its workers on each


class Reservations:
    """Any thread may give one back. All else is for the main thread."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._asked: list[Reservation] = []
        self._held: Counter[str] = Counter()  # workers, by node
        self._lock = threading.Lock()

    @property
    def ids(self) -> list[str]:
        return [each.group.id.hex() for each in self._asked]

    def ask_for(self, wanted: int) -> None:
        """Brings the open requests to this many, or to as many as there is any hope for."""
        nodes, shape = self._nodes, self._nodes.shape
        nodes.refresh()
        with self._lock:
            held = +self._held
        capacity = sum(nodes.room.values()) // shape.workers
        hoped_for = 2 * capacity + _GROWTH if nodes.may_grow else capacity
        wanted, avoided = max(0, min(wanted, hoped_for - held.total() // shape.workers)), nodes.to_avoid(held)
        for spare in self._asked[wanted:]:
            remove_placement_group(spare.group)
        del self._asked[wanted:]
        for place, each in enumerate(self._asked):
            is_overdue = each.one_node_until is not None and time.monotonic() > each.one_node_until
            if (is_overdue or each.avoids != avoided) and not ray.wait([each.granted], timeout=0)[0]:
                remove_placement_group(each.group)
                self._asked[place] = self._request(avoided, on_one_node=False)
        on_one_node = 1 < shape.workers <= max(nodes.room.values(), default=0)
        self._asked += [self._request(avoided, on_one_node) for _ in range(wanted - len(self._asked))]

    def take_granted(self) -> list[Reservation]:
        """Ray knows only of CPUs and GPUs, so a place is taken once its nodes are known to be fit for it."""
        calls = [each.granted for each in self._asked]
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0]) if calls else set()
        taken = []
        for each in [each for each in self._asked if each.granted in ready]:
            each.nodes = Counter(placement_group_table(each.group)["bundles_to_node_id"].values())
            if not all(map(self._nodes.is_known, each.nodes)):
                continue
            self._asked.remove(each)
            with self._lock:
                self._held.update(each.nodes)
                fits = all(self._held[node] <= self._nodes.room.get(node, 0) for node in each.nodes)
            if fits:
                taken.append(each)
            else:
                self.give_back(each)
        return taken

    def give_back(self, reservation: Reservation) -> None:
        with self._lock:
            self._held.subtract(reservation.nodes)
        remove_placement_group(reservation.group)

    def withdraw(self) -> None:
        while self._asked:
            remove_placement_group(self._asked.pop().group)

    def _request(self, avoided: frozenset[str], on_one_node: bool) -> Reservation:
        """It names the nodes to avoid and not those to use, since a node that is yet to come has no id."""
        shape = self._nodes.shape
        bundles = [{"CPU": shape.threads} | ({"GPU": shape.gpus} if shape.gpus else {})] * shape.workers
        selector = {"ray.io/node-id": f"!in({','.join(sorted(avoided))})"} if avoided else {}
        selector |= {} if shape.gpus else {KEPT_FOR: "!gpu"}
        selectors = [selector] * shape.workers if selector else None
        group = placement_group(bundles, "STRICT_PACK" if on_one_node else "PACK", bundle_label_selector=selectors)
        return Reservation(group, group.ready(), avoided, time.monotonic() + _ONE_NODE_SECONDS if on_one_node else None)
