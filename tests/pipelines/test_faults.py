"""Faults in real processes. The result, and all that MLflow holds, must equal an undisturbed job's."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import bp_pipelines
from bp_pipelines import InputError, cli, errors
from bp_pipelines.jobs import recovery
from tests.project import family, free_port, outcome, wait_for
from tests.simulation import carry_on, create

OFTEN = "cluster.checkpoint_seconds=0.1"
RUN = ["train", "train.epochs=250", "train.batch_size=128", "model.hidden=[256,256]", OFTEN]
SWEEP = [
    "sweep",
    "optimizer.lr=tag(log,interval(1e-4,1e-2))",
    "sweep.trials=8",
    "sweep.wave=4",
    "train.epochs=150",
    OFTEN,
]


def undisturbed(new_project, *command):
    project = new_project()
    result = project.json(*command)
    return outcome(result), project.contents(result["run_id"])


@pytest.fixture(scope="module")
def run(new_project):
    return undisturbed(new_project, *RUN)


@pytest.fixture(scope="module")
def sweep(new_project):
    return undisturbed(new_project, *SWEEP, "cluster.parallel_trials=1")


def same(project, result):
    assert not list(project.folder.glob("outputs/*"))
    return outcome(result), project.contents(result["run_id"])


def statuses(project):
    return {run.info.status for run in project.runs()}


def all_gone(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


def test_a_run_stopped_twice_with_a_damaged_checkpoint_resumes_on_more_workers(project, run, ray_cluster):
    process = project.start(*RUN, "--json", fresh=True)
    wait_for(lambda: len(project.checkpoints()) > 1)
    process.send_signal(signal.SIGINT)
    stopped = project.finish(process, status=130)
    assert json.loads(stopped.stdout)["status"] == "interrupted"
    assert "bp resume " in stopped.stderr

    *_, before, newest = project.checkpoints()
    newest.write_bytes(newest.read_bytes()[:-9] + b"something")
    on_ray = ["cluster.workers=2", f"cluster.address={ray_cluster['RAY_ADDRESS']}"]
    process = project.start("resume", "last", *on_ray, env=ray_cluster, fresh=True)
    wait_for(lambda: int(project.checkpoints()[-1].stem) > int(newest.stem) or not before.exists())
    wait_for(lambda: statuses(project) == {"RUNNING"})
    process.terminate()
    run_id = project.finish(process, status=143).stderr.split()[-1]
    assert statuses(project) == {"KILLED"}

    project.mlflow.delete_run(run_id)
    result = project.json("resume", run_id, "cluster.address=local", "cluster.workers=1")
    assert result["run_id"] == run_id
    assert same(project, result) == run
    assert "nothing to resume" in project.run("resume", run_id).stderr
    assert same(project, result) == run


def test_a_sweep_killed_with_its_sender_is_marked_and_resumed(project, sweep):
    shared_memory = set(Path("/dev/shm").glob("*"))
    process = project.start(*SWEEP, "cluster.parallel_trials=2", fresh=True)
    wait_for(lambda: '"wave":1' in project.journal() and len(project.runs()) > 1)
    everything = family(process)
    kill_with_its_sender(process)
    wait_for(lambda: all_gone(everything), 20)
    assert not {path for path in set(Path("/dev/shm").glob("*")) - shared_memory if not path.name.startswith("sem.")}
    assert "RUNNING" in statuses(project)
    assert [each["status"] for each in project.json("runs")] == ["interrupted"]
    assert "RUNNING" not in statuses(project)

    entries = [json.loads(line) for line in project.journal().splitlines()]
    seconds = {entry["trial"]: entry["result"]["train_seconds"] for entry in entries if "result" in entry}
    (receipts,) = project.folder.glob("outputs/*/receipts.jsonl")
    receipts.write_text('{"state":"sending"}\n')  # as if it had died before every receipt, so that all is sent again
    result = project.json("resume", "last", "cluster.parallel_trials=1")
    assert len(seconds) >= 4
    assert all(result["trials"][number]["train_seconds"] == each for number, each in seconds.items())
    assert same(project, result) == sweep


def test_sigterm_to_every_process_marks_the_run_and_the_same_command_then_names_its_twin(project):
    """That is how `ray job stop` and Slurm end a job."""
    command = "train", "train.epochs=100000", "model.hidden=[8]"
    process = project.start(*command, fresh=True)
    wait_for(lambda: statuses(project) == {"RUNNING"})
    for each in (*family(process), process):
        each.terminate()
    project.finish(process, status=143)
    assert statuses(project) == {"KILLED"}
    (twin,) = project.folder.glob("outputs/*")
    again = project.start(*command, "cluster.threads=1", fresh=True)
    wait_for(lambda: "RUNNING" in statuses(project))
    again.terminate()
    assert f"To finish that instead: bp resume {twin.name}" in project.finish(again, status=143).stderr
    assert "unfinished job" not in project.run("train", "train.epochs=1", "model.hidden=[8]").stderr


def test_a_programs_own_connection_through_ray_client_is_refused(project, ray_cluster):
    port = free_port()
    options = [f"--address={ray_cluster['RAY_ADDRESS']}", "--host=127.0.0.1", f"--port={port}", "--mode=legacy"]
    project.start(*options, program=[sys.executable, "-m", "ray.util.client.server"], env=ray_cluster)
    program = f"""
import bp_pipelines, ray
ray.init("ray://127.0.0.1:{port}")
try:
    bp_pipelines.train("cluster.workers=2", "train.shards=2", "train.epochs=1")
except bp_pipelines.InputError as error:
    print(error)
"""
    assert "Ray Client (ray://)" in project.run(program, program=[sys.executable, "-c"], env=ray_cluster).stdout


def test_a_programs_handler_for_sigterm_outlives_a_job_on_ray(project, ray_cluster):
    program = """
import bp_pipelines, signal
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
bp_pipelines.train("train.epochs=1", "model.hidden=[8]")
signal.raise_signal(signal.SIGTERM)
"""
    assert project.run(program, program=[sys.executable, "-c"], env=ray_cluster).stdout == "handled\n"


def test_windows_is_refused_at_the_start(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(errors, "sys", SimpleNamespace(platform="win32"))
        assert cli.run(["train"]) == 2
        with pytest.raises(InputError, match="WSL"):
            bp_pipelines.train()
    assert "WSL" in capsys.readouterr().err


def kill_with_its_sender(process):
    (sender,) = family(process, "tracking.sending")
    for each in (sender, process):
        each.kill()
    process.wait()


def zero_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :])


def test_a_damaged_job_is_named_and_set_aside_and_resume_redoes_what_was_lost(project, sweep):
    process = project.start(*SWEEP, "cluster.parallel_trials=1", fresh=True)
    wait_for(lambda: len(project.runs()) > 5)
    kill_with_its_sender(process)
    (folder,) = project.folder.glob("outputs/*")
    zero_the_middle(folder / "journal.jsonl")
    zero_the_middle(folder / "receipts.jsonl")
    (folder / "job.json").unlink()
    said = project.run("runs").stderr
    assert f"{folder} is set aside" in said
    assert all(name in said for name in ("job.json", "journal.jsonl", "receipts.jsonl", f"bp resume {folder.name}"))
    assert "RUNNING" not in statuses(project)
    assert same(project, project.json("resume", "last")) == sweep


def test_damaged_weights_never_reach_mlflow(project):
    folder = create(project.folder / "outputs", "train.epochs=2", kind="run")
    expected = carry_on(folder).weights_sha256
    zero_the_middle(folder.latest_files(0) / "weights.safetensors")
    assert "damaged: results that were yet to be sent" in project.run("runs").stderr
    assert not project.runs()
    assert project.json("resume", "last")["weights_sha256"] == expected
    stored = list(project.folder.glob("mlruns/**/weights.safetensors"))
    assert (len(stored), len({path.read_bytes() for path in stored})) == (2, 1)
    for path in stored:
        zero_the_middle(path)
    with pytest.raises(InputError, match=r"the stored weights\.safetensors is damaged"):
        bp_pipelines.load_model()


def test_a_job_that_has_lost_every_record_does_not_stay_running(project):
    process = project.start("train", "train.epochs=10000000", "tracking.experiment=mine", fresh=True)
    wait_for(project.runs)
    kill_with_its_sender(process)
    for path in project.folder.glob("outputs/*/*.json*"):
        path.write_bytes(path.read_bytes()[:9])
    assert "It cannot go on" in project.run("runs").stderr
    assert statuses(project) == {"KILLED"}
    assert "job.json is damaged" in project.run("resume", "last", status=2).stderr


def test_a_job_that_is_still_running_is_left_alone_and_changed_data_is_refused(project):
    process = project.start("train", "--data", project.write_arrays(), "train.epochs=10000000", fresh=True)
    wait_for(project.runs)
    assert "still running" in project.run("resume", "last", status=2).stderr
    assert (process.poll(), statuses(project)) == (None, {"RUNNING"})
    process.kill()
    wait_for(lambda: statuses(project) == {"KILLED"})
    project.write_arrays(rows=201)
    assert "the data has changed" in project.run("resume", "last", status=2).stderr
    assert project.journal()


def test_a_worker_killed_in_a_gradient_sum_is_replaced(project, run):
    process = project.start(*RUN, "cluster.workers=2", "--json", fresh=True)
    wait_for(project.checkpoints)
    everything = family(process)
    family(process, "ray::Worker")[-1].kill()
    done = project.finish(process)
    assert "goes on from its last checkpoint" in done.stderr
    assert same(project, json.loads(done.stdout)) == run
    assert all_gone(everything)


def test_a_worker_that_hangs_is_replaced_and_ended(project, run):
    process = project.start(*RUN, "cluster.workers=2", "cluster.silence_seconds=3", "--json")
    wait_for(project.checkpoints)
    (stopped := family(process, "ray::Worker")[-1]).suspend()
    assert any("a worker hung (it was silent for 3 s); the run goes on" in line for line in process.stderr)
    wait_for(lambda: all_gone([stopped]))
    assert process.poll() is None  # so it was not the end of the job that ended the worker
    assert same(project, json.loads(project.finish(process).stdout)) == run


def test_neither_a_slow_worker_nor_a_suspended_driver_is_taken_for_a_hang(project):
    environment = sabotage(project, "open('began', 'w').close(), __import__('time').sleep(12)")
    sweep = ["sweep", "seed=1,2", "train.epochs=1", "cluster.parallel_trials=2", "cluster.silence_seconds=4"]
    process = project.start(*sweep, env=environment)
    wait_for((project.folder / "began").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    process.send_signal(signal.SIGCONT)
    assert "hung" not in project.finish(process).stderr


ONLY_ON_WORKERS = """
import sys, types
def fail():
    library = sys.modules["device_library"] = types.ModuleType("device_library")
    library.DeviceError = type("DeviceError", (Exception,), {"__module__": "device_library"})
    raise library.DeviceError("out of memory on the device")
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_that_the_driver_cannot_load_is_told_as_text_and_not_tried_again(project, workers):
    (project.folder / "failing.py").write_text(ONLY_ON_WORKERS)
    environment = sabotage(project, "self.blocks[0].units == 2 and __import__('failing').fail()")
    sweep = ["sweep", "model.width=1,2", "train.epochs=1", "train.batch_size=128", "cluster.parallel_trials=2"]
    done = project.run(*sweep, f"cluster.workers={workers}", "--json", env=environment)
    assert [trial["error"] for trial in json.loads(done.stdout)["trials"]] == [
        None,
        "DeviceError: out of memory on the device",
    ]
    assert "goes on from" not in done.stderr


def sabotage(project, action):
    """Has every process do this when it draws a trial's initial weights."""
    (project.folder / "sitecustomize.py").write_text(
        "import os, bp.network as n\n"
        "real = n.Network.initial_weights\n"
        f"n.Network.initial_weights = lambda self, init, seed: ({action}, real(self, init, seed))[-1]\n"
    )
    return {"PYTHONPATH": str(project.folder)}


def test_a_trial_that_keeps_killing_its_worker_or_raises_fails_alone(project):
    environment = sabotage(
        project, "self.blocks[0].units == 2 and os.kill(os.getpid(), 9), 1 / (self.blocks[0].units - 3)"
    )
    sweep = project.json("sweep", "model.width=1,2,3,4", "train.epochs=1", "cluster.parallel_trials=2", env=environment)
    assert [trial["status"] for trial in sweep["trials"]] == ["finished", "failed", "failed", "finished"]
    assert "a worker died" in sweep["trials"][1]["error"]
    assert "ZeroDivisionError" in project.mlflow.get_run(sweep["trials"][2]["run_id"]).data.tags["bp.error"]


def test_among_quick_trials_that_share_a_call_only_the_one_at_fault_fails(project):
    sweep = ["seed=range(90)", "model.hidden=[]", "train.epochs=1"]
    environment = sabotage(project, "seed == 60 and os.kill(os.getpid(), 9), 1 / (seed - 50)")
    trials = project.untracked("sweep", *sweep, "cluster.parallel_trials=2", env=environment)["trials"]
    assert {each["trial"]: each["error"][:13] for each in trials if each["error"]} == {
        50: "ZeroDivisionE",
        60: "a worker died",
    }
    calm = project.untracked("sweep", *sweep, "cluster.parallel_trials=1")["trials"]
    differing = [
        one["trial"]
        for one, other in zip(trials, calm, strict=True)
        if one["weights_sha256"] != other["weights_sha256"]
    ]
    assert differing == [50, 60]


def test_a_fault_that_every_trial_shares_stops_the_sweep_early(project):
    command = ["sweep", "seed=range(500)", "cluster.parallel_trials=1", "--json"]
    done = project.run(*command, env=sabotage(project, "1 / 0"), status=1)
    assert "all failed" in done.stderr
    assert len(json.loads(done.stdout)["trials"]) < 10
    assert statuses(project) == {"FAILED"}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small disk")
def test_a_full_disk_is_named_and_leaves_the_last_good_checkpoint(project, run):
    (outputs := project.folder / "outputs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", outputs], check=True)
    try:
        process = project.start(*RUN)
        wait_for(project.checkpoints)
        while process.poll() is None:
            subprocess.run(f"head -c 20000000 /dev/zero >> {outputs}/filler", shell=True, capture_output=True)
        assert "is full" in project.finish(process, status=1).stderr
        assert project.checkpoints()
        (outputs / "filler").unlink()
        assert same(project, project.json("resume", "last")) == run
    finally:
        subprocess.run(["umount", "--lazy", outputs], check=True)


def test_a_request_that_the_cluster_can_never_meet_is_refused_with_the_numbers(project, ray_cluster):
    said = project.run("train", "cluster.threads=64", "cluster.wait_seconds=1", env=ray_cluster, status=2).stderr
    assert "1 workers of 64 CPUs each, and the cluster (1 worker nodes, 6 CPUs" in said


INTERRUPTED_IN_AN_IMPORT = """
import signal
from bp_pipelines import cli
from bp_pipelines.reporting import pictures

class Interrupting:
    def __set_name__(self, owner, name):  # Python 3.11 raises a RuntimeError in place of what this raises
        signal.raise_signal(signal.SIGTERM)

pictures.convergence = lambda *_: type("Imported", (), {"member": Interrupting()})
cli.main()
"""


def test_an_interrupt_that_is_wrapped_in_another_error_is_still_an_interrupt(project):
    program = [sys.executable, "-P", "-c", INTERRUPTED_IN_AN_IMPORT]
    stopped = project.run("train", "train.epochs=1", program=program, status=143)
    assert "To finish it: bp resume" in stopped.stderr


def test_the_last_unfinished_job_is_one_of_the_store_that_is_named(project):
    stores = [f"sqlite:///{project.folder}/{name}.db" for name in "ab"]
    first, second = (create(Path("outputs"), f"tracking.uri={store}", kind="run") for store in stores)
    assert [recovery.matching("last", store)[0].name for store in (*stores, None)] == [first.name, *[second.name] * 2]
