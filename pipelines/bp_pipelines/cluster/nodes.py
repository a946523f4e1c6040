"""Which of a cluster's nodes can train for this job. Nodes are checked as they come, so a late one is used too."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bp_pipelines.cluster.demand import NO_GPU, GroupShape
from bp_pipelines.errors import InputError, JobError, brief
from bp_pipelines.version import build

KEPT_FOR = "bp/kept-for"  # a label. With the value gpu, a job on CPUs neither uses the node nor has one added
_SURVEY_SECONDS = 1.0
_FIRST_ANSWER_SECONDS = 60.0


class _Answer(NamedTuple):
    build: str | None = None
    has_cupy: bool = False
    must_compile: bool = False


def _question(dtypes: frozenset[str]) -> Any:
    def installed() -> tuple[Any, ...]:  # nested, so that it is sent whole to a node that lacks bp
        from importlib.util import find_spec

        try:
            from bp.engines.compiled.library import is_compiled
            from bp_pipelines.version import build
        except ImportError:
            return ()
        return build(), bool(find_spec("cupy")), not all(map(is_compiled, dtypes))

    return ray.remote(num_cpus=0, max_retries=0)(installed)


def _name(node: Any) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def _is_kept_for_gpus(node: Any) -> bool:
    return bool(node["Labels"].get(KEPT_FOR) == "gpu")


def _memory(resources: dict[str, float]) -> float:
    """Its object store is not added, since KubeRay gives a pod's whole limit here."""
    return resources.get("memory", 0)


class Nodes:
    def __init__(self, shape: GroupShape, say: Callable[[str], None], are_private: bool) -> None:
        """A private cluster runs from the driver's own install, and never grows."""
        self.shape, self._say, self.are_private, self._ask = shape, say, are_private, _question(shape.demand.compiled)
        self._questions: dict[str, Any] = {}
        self._answers: dict[str, _Answer] = {}
        self._complain: Callable[[str], None] = self._refuse
        self.room: dict[str, int] = {}  # for this many of the job's workers, on each node that can take any
        self.may_grow = not are_private  # until a new node is of no use: more of its kind would only cost money
        self._first: set[str] | None = None
        self._survey(_FIRST_ANSWER_SECONDS)

    @property
    def fit_a_run(self) -> bool:
        return sum(self.room.values()) >= self.shape.workers

    @property
    def are_being_checked(self) -> bool:
        return bool(self._questions)

    def settle(self) -> None:
        """Once a run fits. With few trials on many cores, threads take up the rest."""
        self._complain = lambda text: self._say(f"{text}; it will not be used")
        if not self.are_private:
            shape, cpus = self.shape, [int(self._alive[node]["Resources"]["CPU"]) for node in self.room]
            self.shape = shape.filling(min(cpus) // math.ceil(shape.workers * min(shape.most, sum(cpus)) / len(cpus)))
            self._survey(0)

    def refresh(self) -> None:
        if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            try:
                self._survey(0)
            except RayError as error:
                raise JobError(f"Ray has stopped answering: {brief(error)}") from None

    def is_known(self, node: str) -> bool:
        return node in self._alive and node in self._answers

    def to_avoid(self, held: Mapping[str, int]) -> frozenset[str]:
        """The nodes that can take no more workers than these, though Ray would put more there."""
        known = filter(self.is_known, self._alive)
        return frozenset(node for node in known if self.room.get(node, 0) <= held.get(node, 0) < self._places(node))

    @staticmethod
    def _refuse(text: str) -> None:
        raise InputError(f"{text}: install the same bp on every node")

    def _survey(self, wait_seconds: float) -> None:
        with_cpus = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
        self._alive = {node["NodeID"]: node for node in with_cpus if self.shape.gpus or not _is_kept_for_gpus(node)}
        for node in self._alive.keys() - self._answers.keys() - self._questions.keys():
            if self.are_private:
                self._answers[node] = _Answer(build(), has_cupy=True)
            else:
                here = NodeAffinitySchedulingStrategy(node, soft=False)
                self._questions[node] = self._ask.options(scheduling_strategy=here).remote()
        if self._questions:
            self._hear(ray.wait([*self._questions.values()], num_returns=len(self._questions), timeout=wait_seconds)[0])
        room = {node: self._room(node) for node in self._alive if self._answers.get(node, _Answer()).build == build()}
        self.room = {node: workers for node, workers in room.items() if workers}
        self._first = set(self._alive) if self._first is None else self._first
        self.may_grow &= self.to_avoid({}) <= self._first
        self._surveyed = time.monotonic()

    def _hear(self, answered: list[Any]) -> None:
        others = []
        for node in [node for node, question in self._questions.items() if question in answered]:
            with suppress(RayError):  # it is asked again if it is still there
                answer = self._answers[node] = _Answer(*ray.get(self._questions.pop(node)))
                name = _name(self._alive[node]) if node in self._alive else node
                if answer.build != build():
                    others.append(f"node {name} has {f'bp {answer.build}' if answer.build else 'no bp'}")
                elif answer.must_compile:
                    self._say(f"node {name} will compile the cpu engine; this happens once")
        if others:
            self._complain(f"this is bp {build()}, but {' and '.join(others)}")

    def _room(self, node: str) -> int:
        has = self._alive[node]["Resources"]
        gpus = has.get("GPU", 0) if self._answers[node].has_cupy else 0
        return self.shape.workers_on(has["CPU"], gpus, _memory(has))

    def _places(self, node: str) -> int:
        """As Ray counts them."""
        has = self._alive[node]["Resources"]
        return self.shape.workers_on(has["CPU"], has.get("GPU", 0), sys.maxsize)

    def lack_cupy(self) -> bool:
        """Whether the job needs it, and there are nodes with GPUs, and none of those has it."""
        with_gpu = [key for key, node in self._alive.items() if node["Resources"].get("GPU") and self.is_known(key)]
        return bool(self.shape.gpus and with_gpu) and not any(self._answers[key].has_cupy for key in with_gpu)

    def shortage(self) -> InputError:
        shape, resources = self.shape, [node["Resources"] for node in self._alive.values()]
        with_gpu = {key: node for key, node in self._alive.items() if node["Resources"].get("GPU")}
        if shape.gpus and not any(self._answers.get(key, _Answer()).has_cupy for key in with_gpu):
            found = f"CuPy is missing on {', '.join(map(_name, with_gpu.values()))}" if with_gpu else "none has a GPU"
            return InputError(f"{NO_GPU} on a worker node, and {found}")
        largest = max(map(_memory, resources), default=0)
        if resources and largest < shape.demand.memory:
            return shape.demand.too_large(largest, "the largest node")
        each = f"{shape.threads} CPUs" + (f" and {shape.gpus:g} GPUs" if shape.gpus else "")
        if not resources:
            return InputError(f"a run needs {shape.workers} workers of {each} each, and there are no worker nodes")
        cpus, gpus = (sum(has.get(kind, 0) for has in resources) for kind in ("CPU", "GPU"))
        return InputError(
            f"a run needs {shape.workers} workers of {each} each, and the cluster ({len(resources)} worker nodes, "
            f"{cpus:g} CPUs, {gpus:g} GPUs) has room for {sum(self.room.values())}: "
            "lower cluster.workers, cluster.threads or cluster.gpus"
        )
