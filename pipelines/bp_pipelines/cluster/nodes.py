"""Which of a cluster's nodes can train for this job. Nodes are checked as they come, so a late one is used too."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bp.version import build
from bp_pipelines.cluster.demand import NO_GPU, CrewShape
from bp_pipelines.errors import InputError

_SURVEY_SECONDS = 1.0
_FIRST_ANSWER_SECONDS = 60.0


def _question() -> Any:
    def installed() -> tuple[str | None, bool]:  # nested, so that it is sent whole to a node that lacks bp
        from importlib.util import find_spec

        try:
            from bp.version import build
        except ImportError:
            return None, False
        return build() if find_spec("bp_pipelines") else None, bool(find_spec("cupy"))

    return ray.remote(num_cpus=0, max_retries=0)(installed)


def _name(node: Any) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


class Nodes:
    def __init__(self, shape: CrewShape, say: Callable[[str], None], trusted: bool) -> None:
        """Refuses a job that this cluster can never run. A `trusted` cluster runs from the driver's own install."""
        self._shape, self._trusted, self._ask = shape, trusted, _question()
        self._questions: dict[str, Any] = {}
        self._answers: dict[str, tuple[str | None, bool]] = {}
        self._complain: Callable[[str], None] = self._refuse
        self._survey(_FIRST_ANSWER_SECONDS)
        self._complain = lambda text: say(f"{text}; it will not be used")
        if sum(self.room.values()) < shape.workers:
            raise self._shortage()

    def capacity(self) -> int:
        if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            self._survey(0)
        return int(min(self._shape.most, sum(self.room.values()) // self._shape.workers))

    @staticmethod
    def _refuse(text: str) -> None:
        raise InputError(f"{text}: install the same bp on every node")

    def _survey(self, wait_seconds: float) -> None:
        self._alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")}
        for node in self._alive.keys() - self._answers.keys() - self._questions.keys():
            if self._trusted:
                self._answers[node] = build(), True
            else:
                here = NodeAffinitySchedulingStrategy(node, soft=False)
                self._questions[node] = self._ask.options(scheduling_strategy=here).remote()
        if self._questions:
            self._hear(ray.wait([*self._questions.values()], num_returns=len(self._questions), timeout=wait_seconds)[0])
        room = {node: self._room(node) for node in self._alive if self._answers.get(node, [None])[0] == build()}
        self.room = {node: workers for node, workers in room.items() if workers}
        self._surveyed = time.monotonic()

    def _hear(self, answered: list[Any]) -> None:
        others = []
        for node in [node for node, question in self._questions.items() if question in answered]:
            with suppress(RayError):  # it is asked again if it is still there
                self._answers[node] = theirs, _ = ray.get(self._questions.pop(node))
                if theirs != build() and node in self._alive:
                    others.append(f"node {_name(self._alive[node])} has {f'bp {theirs}' if theirs else 'no bp'}")
        if others:
            self._complain(f"this is bp {build()}, but {' and '.join(others)}")

    def _room(self, node: str) -> int:
        has = self._alive[node]["Resources"]
        gpus = has.get("GPU", 0) if self._answers[node][1] else 0
        return self._shape.workers_on(has["CPU"], gpus, has.get("memory", 0) + has.get("object_store_memory", 0))

    def _shortage(self) -> InputError:
        shape, resources = self._shape, [node["Resources"] for node in self._alive.values()]
        with_gpu = {key: node for key, node in self._alive.items() if node["Resources"].get("GPU")}
        if shape.gpus and not any(self._answers.get(key, (None, False))[1] for key in with_gpu):
            found = f"CuPy is missing on {', '.join(map(_name, with_gpu.values()))}" if with_gpu else "none has a GPU"
            return InputError(f"{NO_GPU} on a worker node, and {found}")
        largest = max((has.get("memory", 0) + has.get("object_store_memory", 0) for has in resources), default=0)
        if resources and largest < shape.demand.memory:
            return shape.demand.too_large(largest, "the largest node")
        each = f"{shape.threads} CPUs" + (f" and {shape.gpus:g} GPUs" if shape.gpus else "")
        cpus, gpus = (sum(has.get(kind, 0) for has in resources) for kind in ("CPU", "GPU"))
        return InputError(
            f"a run needs {shape.workers} workers of {each} each, and the cluster ({len(resources)} worker nodes, "
            f"{cpus:g} CPUs, {gpus:g} GPUs) has room for {sum(self.room.values())}: "
            "lower cluster.workers, cluster.threads or cluster.gpus"
        )
