"""The sbatch example, on a real Slurm."""

import json
import os
import re
import time
from pathlib import Path

import pytest

import bp_pipelines  # noqa: F401  (it switches off outside calls)
from tests.cluster import slurm
from tests.project import Project, outcome, wait_for

pytestmark = pytest.mark.skipif(
    bool(slurm.missing()) and not os.environ.get("BP_REQUIRE_HOSTS"), reason=str(slurm.missing())
)
EXAMPLE = Path(__file__).parents[2] / "slurm/sweep.sbatch"
SWEEP = ["model.hidden=[16]", "seed=range(8)", "train.epochs=300", "train.patience=null", "data.folds=1"]
ASK = """
import os, sys, ray
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="wrong")
ray._raylet.GcsClient(address=sys.argv[1]).get_all_node_info(timeout=5)
"""


def until(condition, seconds=180):
    return wait_for(lambda: time.sleep(0.3) or condition(), seconds)


def test_a_sweep_keeps_to_its_allocation_stops_at_its_signal_and_goes_on_when_requeued(fork_server):
    with slurm.slurm() as cluster:
        project = Project(cluster.project)
        cluster.run(
            "sbatch", "--mem=10", "--wrap=exec bash -c 'exec -a raylet sleep 1000'"
        )  # which `ray stop` would end
        job = cluster.run("sbatch", "--parsable", "--cpus-per-task=1", "--mem=3000", EXAMPLE, *SWEEP, "--json")
        until(lambda: "EpochsTrained" in project.journal())
        listed = cluster.run("ps", "-eww", "-o", "pid,args", host=slurm.NODES[0])
        driver = re.search(r"(\d+) .*bin/bp sweep", listed)[1]
        cluster.run("kill", "-STOP", driver, host=slurm.NODES[0])  # so that it does not finish meanwhile
        raylets = [line for line in cluster.processes() if "raylet/raylet" in line]
        address = re.search(r"--gcs-address=(\S+)", raylets[0])[1]
        assert "Authentication" in cluster.run("bash", "-c", 'python -c "$0" "$1" 2>&1', ASK, address, check=False)
        resources = [re.search(r"--static_resource_list=(\S+)", line)[1].split(",") for line in raylets]
        offered = [dict(zip(each[::2], map(float, each[1::2]), strict=True)) for each in resources if "CPU" in each]
        assert [(each["CPU"], each["memory"] + each["object_store_memory"]) for each in offered] == [
            (1, 3000 << 20)
        ] * 2

        cluster.run("scontrol", "update", "PartitionName=all", "State=DOWN")  # so that the requeued job waits
        cluster.run("scancel", "--batch", "--signal=USR1", job)
        cluster.run("kill", "-CONT", driver, host=slurm.NODES[0])
        until(lambda: cluster.state(job) == "PENDING")
        until(
            lambda: [e for e in cluster.processes() if re.search("python|^ray|site-packages", e)] == ["raylet 1000"], 30
        )
        assert "RUNNING" not in {run.info.status for run in project.runs()}
        # Slurm picks the time to start again. If that is forced into the second of the stop, the node refuses the job.
        cluster.run("scontrol", "update", "PartitionName=all", "State=UP")
        until(lambda: cluster.state(job) in ("COMPLETED", "FAILED"))

        said = (cluster.project / f"slurm-{job}.out").read_text()
        result = json.loads(said.splitlines()[-1])
        assert (cluster.state(job), said.count("going on with the unfinished job")) == ("COMPLETED", 1)
        assert {host for trial in result["trials"] for host in trial["hosts"]} == set(slurm.NODES)
        assert len(project.runs()) == 9
        assert outcome(result) == outcome(project.json("sweep", *SWEEP, "cluster.parallel_trials=1"))


def test_it_is_refused_outside_a_job(tmp_path, fork_server):
    assert "start it by sbatch" in Project(tmp_path).run("train", "cluster.address=slurm", status=2).stderr
