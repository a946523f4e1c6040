"""Jobs on a cluster that starts with no worker, under each of Ray's two autoscalers."""

import json
from pathlib import Path

import pytest
import yaml

import bp_pipelines  # noqa: F401  (it switches off outside calls)
from tests.cluster.autoscaled import autoscaled
from tests.project import UNTRACKED, Project, outcome, wait_for

TESTS = Path(__file__).parents[1]
NODE_TYPES = {"small": ({"CPU": 1}, 3, {}), "gpu": ({"CPU": 1, "GPU": 1}, 1, {})}


@pytest.fixture(scope="module", params=[2, 1], ids=["v2", "v1"])
def cluster(request):
    path = f"{TESTS / 'gpu' / 'stand_in'}:{TESTS / 'cluster' / 'on_nodes'}"
    with autoscaled(request.param, NODE_TYPES, PYTHONPATH=path) as cluster:
        yield cluster


@pytest.fixture
def project(tmp_path, fork_server):
    yield (made := Project(tmp_path))
    made.end_processes()


def test_a_sweep_brings_nodes_from_none_and_gives_them_back_while_its_last_trial_trains(project, cluster):
    grid = ["model.hidden=[8]", "train.epochs=2,3,1000000", "train.patience=null"]
    process = project.start("sweep", *grid, program=UNTRACKED, env=cluster.env)
    assert any("asking for nodes" in line for line in process.stdout), process.stderr.read()
    wait_for(lambda: len(cluster.nodes()) == 3)
    wait_for(lambda: project.journal().count("TrialEnded") == 2)
    wait_for(lambda: len(cluster.nodes()) == 1)
    assert process.poll() is None
    process.kill()
    wait_for(lambda: not cluster.nodes())


def test_a_small_cluster_grows_once_a_run_has_begun_and_the_bits_are_the_same(project, cluster):
    run = ["run", "model.hidden=[8]", "train.batch_size=128", "train.epochs=3"]
    assert outcome(project.untracked(*run, "cluster.workers=2", env=cluster.env)) == outcome(project.untracked(*run))
    grid = ["seed=range(40)", "train.epochs=1000000", "train.patience=null", "model.hidden=[8]"]
    project.start("sweep", *grid, program=UNTRACKED, env=cluster.env)
    wait_for(lambda: len(cluster.nodes()) == 4 and not cluster.free_cpus())
    project.end_processes()
    wait_for(lambda: not cluster.nodes())


def test_a_sweep_on_cpus_starts_no_node_with_the_label_of_the_kuberay_examples_gpu_pods(project):
    _, example = yaml.safe_load_all((TESTS.parent / "kubernetes/ray-cluster.yaml").read_text())
    labels = example["spec"]["workerGroupSpecs"][1]["labels"]
    with autoscaled(2, {"small": ({"CPU": 1}, 1, {}), "gpu": ({"CPU": 1, "GPU": 1}, 1, labels)}) as cluster:
        grid = ["seed=range(12)", "train.epochs=30", "model.hidden=[8]"]
        with cluster.keeping_idle_nodes():
            assert project.untracked("sweep", *grid, env=cluster.env)["status"] == "finished"
            assert [node.get("GPU") for node in cluster.nodes()] == [None]


def test_a_gpu_is_asked_for(project, cluster):
    process = project.start(
        "run", "engine=gpu", "model.hidden=[8]", "train.epochs=1", program=UNTRACKED, env=cluster.env
    )
    assert [node.get("GPU") for node in wait_for(cluster.nodes)] == [1]
    assert json.loads(project.finish(process).stdout.splitlines()[-1])["status"] == "finished"


# For a moment, the older autoscaler may have more nodes than its limit. So the group is far larger than that.
@pytest.mark.parametrize("too_much", [["cluster.threads=2"], ["cluster.workers=16", "train.shards=16"]])
def test_what_no_node_type_can_meet_is_refused_without_waiting_out_the_limit(project, cluster, too_much):
    # The older autoscaler adds nodes for a part of a group. If it dropped them within seconds, it would never rest.
    with cluster.keeping_idle_nodes():
        said = project.run("train", *too_much, "cluster.wait_seconds=3600", env=cluster.env, status=2).stderr
    assert "No autoscaler adds a node that would help" in said
    assert not list(project.folder.glob("outputs/*"))
