"""How tasks are given out to worker groups, which here are threads that follow a script."""

import time
from collections import Counter
from contextlib import closing, nullcontext
from itertools import takewhile

from hypothesis import given, settings
from hypothesis import strategies as st

from bp_pipelines.cluster.executor import GroupLost, ThreadedExecutor
from bp_pipelines.cluster.task_queue import Queued, TaskQueue
from bp_pipelines.cluster.work import Report, Task, TaskFailed

KINDS = st.sampled_from(["quick"] * 6 + ["long", "raises", "kills", "other data"])


class Scripted(ThreadedExecutor):
    """Its groups go through their tasks as a Ray worker does, whose reports are lost if it dies before it answers."""

    closing_seconds, most_together = 5, 16

    def __init__(self, groups, kinds):
        super().__init__(groups, 60, 60, lambda text: None)
        self.kinds, self.calls = kinds, []

    def share(self, data):
        return data

    def new_groups(self, wanted):
        return [nullcontext(self.perform)] * wanted

    def perform(self, tasks, data):
        self.calls.append(numbers := [task.trial for task in tasks])
        assert all((self.kinds[number] == "other data") == (data == "other") for number in numbers)
        yield Report(numbers[0], 0)
        quick = list(takewhile(lambda number: self.kinds[number] in ("quick", "other data"), numbers))
        kind = self.kinds[numbers[len(quick)]] if len(quick) < len(numbers) else None
        if kind == "kills":
            raise GroupLost("a worker died")
        if kind == "raises" and not quick:
            raise TaskFailed("it raised")
        yield from (Report(number, 0, done=True) for number in quick)
        if kind == "long":
            yield Report(numbers[len(quick)], 0, curve=[{}])
            yield Report(numbers[len(quick)], 0, done=True)


def task(number):
    return Task(number, 0, None, None, None, 5)


def endings(executor):
    for number, kind in enumerate(executor.kinds):
        executor.submit(task(number), "other" if kind == "other data" else "usual")
    ended, deadline = [], time.monotonic() + 60
    with closing(executor):
        while len(ended) < len(executor.kinds) and time.monotonic() < deadline:
            executor.expect(0)
            ended += [(each.trial, each.error, each.worker_lost) for each in executor.reports() if each.done]
    return ended


@settings(max_examples=25)
@given(st.integers(1, 3), st.lists(KINDS, min_size=1, max_size=40))
def test_each_task_ends_once_and_only_the_one_at_fault_is_blamed(groups, kinds):
    how = {"raises": ("it raised", False), "kills": ("a worker died", True)}
    expected = [(number, *how.get(kind, (None, False))) for number, kind in enumerate(kinds)]
    assert Counter(endings(Scripted(groups, kinds))) == Counter(expected)


def test_quick_tasks_are_given_out_together_and_in_their_order():
    endings(executor := Scripted(1, ["quick"] * 100))
    assert [number for call in executor.calls for number in call] == list(range(100))
    assert (len(executor.calls[0]), max(map(len, executor.calls))) == (1, 16)


def test_a_group_leaves_the_others_their_share():
    waiting = TaskQueue()
    for number in range(7):
        waiting.put(Queued(task(number), None))
    assert [len(waiting.take(most=16, groups=2)) for _ in range(4)] == [3, 2, 1, 1]
