"""A large cluster on a clock of its own. Tasks really train, but they take as long as this says."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import replace

from bp_pipelines.cluster.executor import most_tasks
from bp_pipelines.cluster.work import Report, perform_here

WORKERS_ON_A_NODE = 16
# Times are in minutes.
_MEAN_LIFE, _ABSENCE = 100, 5  # of a node
_SETBACK = 0.75  # of a task whose node is lost: noticing it, starting a worker, and what its last checkpoint lacks


def _length(task):
    """A whole network takes from 1 to 10, by its trial."""
    first = task.state.progress.epoch if task.state else 0
    return 10 ** random.Random(task.trial).random() * ((task.until or task.plan.epochs) - first) / task.plan.epochs


class VirtualCluster:
    """Like the real executor, it keeps some tasks waiting. The driver's own time is not counted."""

    def __init__(self, workers, nodes_come_and_go=False, seed=0):
        self._random, self._order = random.Random(seed), itertools.count()
        self._size = min(workers, WORKERS_ON_A_NODE)
        self._free, self._running, self._waiting, self._lost, self._events = [], {}, deque(), deque(), []
        self._come_and_go, self._nodes, self._outstanding = nodes_come_and_go, set(), 0
        self._left = {}  # of the tasks that were lost
        self.now = self.useful = self.available = self.deaths = 0
        for node in range(workers // self._size):
            self._join(node)

    @property
    def busy(self):
        """The share of the workers' time, from the start to the end, that went into training, less what was lost."""
        return self.useful / self.available

    def share(self, data):
        return data

    def has_room(self):
        return self._outstanding < most_tasks(len(self._nodes) * self._size)

    def submit(self, task, data):
        self._outstanding += 1
        self._waiting.append((task, data))

    def expect(self, tasks):
        pass

    def reports(self):
        report = None
        while not self._lost and not report:
            while self._free and self._waiting:
                task, data = self._waiting.popleft()
                length = self._left.pop((task.trial, task.fold), None) or _length(task)
                self._running[ticket := next(self._order)] = self._free.pop(), task, data, self.now + length
                self._at(length, self._end, ticket)
            time, _, action, argument = heapq.heappop(self._events)
            self.available += (time - self.now) * len(self._nodes) * self._size
            self.now = time
            report = action(argument)
        self._outstanding -= 1
        yield report or self._lost.popleft()

    def _at(self, delay, action, argument):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, argument))

    def _end(self, ticket):
        if ticket not in self._running:
            return None
        node, task, data, _ = self._running.pop(ticket)
        self._free.append(node)
        self.useful += _length(task)
        reports = list(perform_here(replace(task, checkpoint_seconds=math.inf), data))
        curve = [scores for each in reports for scores in each.curve]
        return replace(reports[-1], first_epoch=reports[1].first_epoch, curve=curve)

    def _join(self, node):
        self._nodes.add(node)
        self._free += [node] * self._size
        if self._come_and_go:
            self._at(self._random.expovariate(1 / _MEAN_LIFE), self._leave, node)

    def _leave(self, node):
        self._nodes.remove(node)
        self._free = [each for each in self._free if each != node]
        for ticket in [ticket for ticket, (each, *_) in self._running.items() if each == node]:
            _, task, _, due = self._running.pop(ticket)
            self._left[task.trial, task.fold] = due - self.now + _SETBACK
            self._lost.append(Report(task.trial, task.fold, done=True, error="a worker died", worker_lost=True))
            self.deaths += 1
        self._at(_ABSENCE, self._join, node)
