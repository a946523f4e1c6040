"""A job on a cluster that has no room for it yet: it waits if an autoscaler may add nodes, and else it is refused."""

import time
from collections.abc import Callable

from bp_pipelines.cluster import ray_internals
from bp_pipelines.cluster.nodes import Nodes
from bp_pipelines.cluster.reservations import Reservations
from bp_pipelines.errors import InputError, JobError

_POLL_SECONDS, _SAY_SECONDS = 0.5, 30.0
_FIRST_REPORT_SECONDS = 20.0  # on a new cluster, the autoscaler may start after the head
_IDLE_ROUNDS = 4


class _Hope:
    """Whether an autoscaler may yet meet the requests."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._idle_rounds: set[float] = set()
        self.has_autoscaler = False

    def is_lost(self, requests: list[str]) -> bool:
        if (report := ray_internals.autoscaler_report()) is None:
            return time.monotonic() - self._began > _FIRST_REPORT_SECONDS
        self.has_autoscaler = True
        self._idle_rounds = set() if report.is_adding_nodes else self._idle_rounds | {report.round}
        if report.refused is None:  # the older autoscaler does not say, so it is judged by what it does
            return len(self._idle_rounds) > _IDLE_ROUNDS
        return not report.is_adding_nodes and all(request in report.refused for request in requests)


def wait_for_room(nodes: Nodes, wait_seconds: float, say: Callable[[str], None]) -> None:
    """Until one run fits. It asks for all that the job can begin with, so that those nodes start side by side."""
    shape, reservations, hope = nodes.shape, Reservations(nodes), _Hope()
    began, next_saying = time.monotonic(), 0.0
    try:
        while not nodes.fit_a_run:
            if not nodes.may_grow or nodes.lack_cupy():
                raise nodes.shortage()
            reservations.ask_for(int(min(shape.most, shape.demand.first_trials)))
            waited = time.monotonic() - began
            if nodes.fit_a_run:
                return
            if hope.is_lost(reservations.ids) and not nodes.are_being_checked:
                raise InputError(f"{nodes.shortage()}. No autoscaler adds a node that would help")
            if waited > wait_seconds:
                late = f"no node that a run fits on came within {wait_seconds:g} s (cluster.wait_seconds)"
                raise JobError(late) if hope.has_autoscaler else nodes.shortage()
            if waited >= next_saying:
                say(f"no node of the cluster fits a run yet: asking for nodes ({waited:.0f} of {wait_seconds:g} s)")
                next_saying += _SAY_SECONDS
            time.sleep(_POLL_SECONDS)
    finally:
        reservations.withdraw()
