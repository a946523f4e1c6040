"""The compose file's services on separate hosts, with real PostgreSQL. Workers cannot see the user's folder."""

import json
import os
import shutil
import subprocess

import pytest

from tests.cluster import compose
from tests.project import Project, outcome, wait_for

pytestmark = pytest.mark.skipif(
    bool(compose.missing()) and not os.environ.get("BP_REQUIRE_HOSTS"), reason=str(compose.missing())
)
RUN = ["--data", "data.npz", "model.hidden=[24]", "train.batch_size=256", "train.shards=6", "train.epochs=3"]
LOCAL = ["cluster.address=local", "cluster.parallel_trials=1"]


@pytest.fixture(scope="module")
def stack():
    stack = compose.Stack(BP_SHM_SIZE="1gb")
    try:
        Project(stack.data).write_arrays(rows=8000, inputs=400)
        stack.up()
        yield stack
    finally:
        stack.down()


@pytest.fixture(scope="module")
def alone(stack):
    return stack.bp("train", *RUN, *LOCAL)


def test_it_is_safe_as_shipped(tmp_path):
    config = compose.configuration(tmp_path)
    services = config["services"]
    assert set(services) == {"postgres", "mlflow", "ray-head", "ray-worker", "ray-worker-gpu", "bp"}
    published = {(port["host_ip"], port["target"]) for each in services.values() for port in each.get("ports", [])}
    assert published == {("127.0.0.1", 5000), ("127.0.0.1", 8265)}
    assert {services[name]["environment"]["RAY_AUTH_MODE"] for name in ("ray-head", "ray-worker", "bp")} == {"token"}
    assert all("healthcheck" in each for name, each in services.items() if name != "bp")
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    (tmp_path / ".env").unlink()
    assert (
        "make .env" in subprocess.run(["docker-compose", "config"], cwd=tmp_path, capture_output=True, text=True).stderr
    )


def test_a_command_neither_scales_the_workers_back_nor_has_an_image_of_its_own(tmp_path):
    services = compose.configuration(tmp_path, BP_WORKER_CPUS="5")["services"]
    needed = ["bp"]
    for name in needed:
        needed += services[name].get("depends_on", [])
    assert set(needed) == {"bp", "mlflow", "postgres", "ray-head"}
    ours = [services[name] for name in ("bp", "mlflow", "ray-head", "ray-worker")]
    assert {(each["image"], each["pull_policy"]) for each in ours} == {("bp-local", "never")}
    assert [each.get("profiles") for each in ours if "build" in each] == [None]
    assert "--num-cpus=5" in services["ray-worker"]["command"]


def test_the_commands_user_is_not_root_and_can_write_to_the_data_folder(stack):
    user, group = map(int, stack.services["bp"]["user"].split(":"))
    subprocess.run(["mkdir", stack.data / "made"], user=user, group=group, check=True)
    assert (stack.data / "made").stat().st_uid == user != 0


def test_each_node_keeps_its_object_store_within_the_shared_memory_that_it_was_given(stack):
    ask = "import json, ray; ray.init(); print(json.dumps(ray.nodes()))"
    process = stack.start_bp("train", *RUN, "train.epochs=100000")
    try:
        wait_for(Project(stack.data).journal)
        nodes = json.loads(stack.on("ray-head", "python", "-c", ask).stdout.splitlines()[-1])
    finally:
        process.kill()
        process.communicate()
        shutil.rmtree(stack.data / "outputs")
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    assert sorted(each.get("CPU", 0) for each in resources) == [0, 0, 2, 2]
    assert all(2**29 < each["object_store_memory"] < 2**30 for each in resources)


def test_a_wrong_token_is_turned_away(stack):
    stack.services["bp"]["environment"], right = (
        stack.services["bp"]["environment"] | {"RAY_AUTH_TOKEN": "wrong"},
        stack.services["bp"]["environment"],
    )
    try:
        assert "token" in Project.finish(stack.start_bp("train"), status=2).stderr.lower()
    finally:
        stack.services["bp"]["environment"] = right


def test_one_run_sums_gradients_across_hosts(stack, alone):
    summed = stack.bp("train", *RUN, "cluster.workers=3")
    assert set(summed["hosts"]) == {"worker-1", "worker-2"}
    assert (summed["weights_sha256"], summed["metrics"]) == (alone["weights_sha256"], alone["metrics"])
    assert stack.bp("export", "last", "-o", "w.safetensors")["weights_sha256"] == alone["weights_sha256"]
    assert list((stack.folder / "artifacts").rglob("weights.safetensors"))


def test_workers_that_fit_on_one_host_are_put_there_also_by_a_driver_with_the_settings_of_a_mac(stack, alone):
    packed = stack.bp("train", *RUN, "cluster.workers=2", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    assert len(set(packed["hosts"])) == 1
    assert packed["weights_sha256"] == alone["weights_sha256"]


def test_a_sweep_spreads_over_the_hosts_and_the_data_reaches_each_once(stack, alone):
    before = stack.hosts.received_bytes("worker-1")
    sweep = stack.bp("sweep", *RUN, "seed=range(6)", "train.epochs=3,30")
    assert {host for trial in sweep["trials"] for host in trial["hosts"]} == {"worker-1", "worker-2"}
    assert sweep["trials"][0]["weights_sha256"] == alone["weights_sha256"]
    assert 1 < (stack.hosts.received_bytes("worker-1") - before) / (6800 * 400 * 4) < 1.5


def test_ray_job_submit_runs_a_sweep(stack):
    submit = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--"]
    done = stack.on("ray-head", *submit, "bp", "sweep", "seed=1,2", "train.epochs=2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 trials: 2 finished" in done.stdout


def test_a_host_added_mid_sweep_is_used(stack):
    sweep = stack.start_bp("sweep", *RUN, "seed=range(10000)", "train.epochs=60")
    try:
        wait_for(lambda: "worker-1" in Project(stack.data).journal())
        stack.start_worker("worker-3")
        stack.wait_until_joined("worker-3")
        wait_for(lambda: "worker-3" in Project(stack.data).journal(), 180)
    finally:
        sweep.kill()
        sweep.communicate()
        shutil.rmtree(stack.data / "outputs")


def test_a_host_that_dies_in_a_gradient_sum_is_replaced_and_the_result_is_unchanged(stack):
    if "worker-3" not in stack.running:
        stack.start_worker("worker-3")
        stack.wait_until_joined("worker-3")
    run = ["train", *RUN, "train.epochs=12", "cluster.checkpoint_seconds=0.2"]
    disturbed = stack.start_bp(*run, "cluster.workers=3", "--json")
    wait_for(Project(stack.data).checkpoints)
    busy = next(
        host for host in ("worker-3", "worker-2") if "ray::Worker" in stack.on(host, "ps", "-eo", "args").stdout
    )
    stack.stop(busy)
    done = Project.finish(disturbed)
    assert "goes on from its last checkpoint" in done.stderr
    assert busy not in json.loads(done.stdout)["hosts"]
    assert outcome(json.loads(done.stdout)) == outcome(stack.bp(*run, *LOCAL))


def test_a_node_with_another_bp_or_none_is_named_before_training(stack):
    other, absent = stack.folder / "other", stack.folder / "absent"
    shutil.copytree(compose.REPOSITORY / "bp", other / "bp")
    with (other / "bp/losses.py").open("a") as file:
        file.write("# changed\n")
    absent.mkdir()
    (absent / "bp.py").touch()
    if "worker-3" in stack.running:
        stack.stop("worker-3")
    stack.start_worker("worker-3", first_on_path=other)
    stack.start_worker("worker-4", first_on_path=absent)
    stack.wait_until_joined("worker-3", "worker-4")
    said = Project.finish(stack.start_bp("train"), status=2).stderr
    assert "node worker-3 (10.213.0.16) has bp 0." in said
    assert "node worker-4 (10.213.0.17) has no bp" in said
