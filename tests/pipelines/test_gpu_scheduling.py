"""engine=gpu on Ray's logical GPUs, with the stand-in for CuPy on the workers alone."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.project import private_ray

STAND_IN = str(Path(__file__).parents[1] / "gpu" / "stand_in")
RUN = ["engine=gpu", "train.epochs=2", "train.batch_size=128", "model.hidden=[16]"]
pytestmark = pytest.mark.skipif(
    not shutil.which("c++") or bool(find_spec("cupy")), reason="needs a C++ compiler and no real CuPy"
)


def test_trials_share_a_gpu_and_workers_sum_gradients_with_no_cupy_in_the_driver(project):
    alone = project.untracked("run", *RUN, "seed=2", env={"PYTHONPATH": STAND_IN})
    with private_ray(cpus=4, gpus=1, PYTHONPATH=STAND_IN) as cluster:
        sweep = project.untracked("sweep", *RUN, "seed=1,2", env=cluster)
        summed = project.untracked("run", *RUN, "seed=2", "cluster.workers=2", "cluster.gpus=0.5", env=cluster)
        refused = project.run("train", *RUN, "cluster.workers=2", "cluster.wait_seconds=1", env=cluster, status=2)
    assert sweep["trials"][1]["weights_sha256"] == summed["weights_sha256"] == alone["weights_sha256"]
    assert len(summed["hosts"]) == 2
    assert "2 workers of 1 CPUs and 1 GPUs each" in refused.stderr


def test_a_local_sweep_on_one_gpu_trains_in_threads_to_the_cpus_bits(project):
    (project.folder / "ray.py").write_text("raise ImportError('this job needs no Ray')")
    space = ["optimizer.lr=0.001,0.01", "cluster.parallel_trials=2"]
    on_gpu = project.untracked("sweep", *RUN, *space, env={"PYTHONPATH": f"{STAND_IN}:{project.folder}"})
    on_cpu = project.untracked("sweep", *RUN[1:], space[0], "cluster.parallel_trials=1")
    assert [each["weights_sha256"] for each in on_gpu["trials"]] == [
        each["weights_sha256"] for each in on_cpu["trials"]
    ]


def test_without_a_gpu_and_cupy_it_is_refused_and_never_falls_back(project, ray_cluster):
    with private_ray(cpus=1, gpus=1) as without_cupy:
        for cluster, detail in (
            ({}, "this machine"),
            (ray_cluster, "none has a GPU"),
            (without_cupy, "CuPy is missing on"),
        ):
            said = project.run("train", *RUN, "cluster.wait_seconds=1", env=cluster, status=2).stderr
            assert "needs a GPU and CuPy" in said
            assert detail in said
    assert not project.runs()
