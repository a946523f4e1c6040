"""Cores and memory, as a container's cgroups limit them."""

import os
import subprocess
import threading
import time

import psutil
import pytest

from bp_pipelines import machine
from bp_pipelines.inference.blocks_of_rows import for_each_block

GIGABYTE = 1 << 30
VERSION_1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores", "gigabytes"),
    [
        ("0::/\n", {"cpu.max": "200000 100000", "memory.max": 3 * GIGABYTE}, 2, 3),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 512),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1, 512),
        ("0::/pod/box\n", {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "350000 100000"}, 3, 512),
        ("0::/pod/box\n", {"pod/box/memory.max": "max", "pod/memory.max": GIGABYTE, "other/memory.max": 1}, 64, 1),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 40000, "cpu,cpuacct/cpu.cfs_period_us": 10000}, 4, 512),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 10000}, 64, 512),
        (VERSION_1, {"memory/docker/a/memory.limit_in_bytes": GIGABYTE, "memory/memory.limit_in_bytes": 2**63}, 64, 1),
        (None, {}, 64, 512),
    ],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, membership, files, cores, gigabytes):
    for name, content in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}".rstrip() + "\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    host = psutil.virtual_memory()._replace(total=512 * GIGABYTE)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    assert (machine.cores(), machine.memory()) == (cores, gigabytes * GIGABYTE)


@pytest.mark.parametrize(
    ("given", "gigabytes"), [({"MEM_PER_NODE": 3072}, 3), ({"MEM_PER_CPU": 1024}, 1), ({"MEM_PER_NODE": 0}, None)]
)
def test_a_slurm_job_keeps_to_its_allocation_where_nothing_enforces_that(monkeypatch, given, gigabytes):
    whole = machine.memory()
    for name, value in (given | {"CPUS_ON_NODE": 1}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (machine.cores(), machine.memory()) == (1, gigabytes * GIGABYTE if gigabytes else whole)


def test_prediction_keeps_to_the_allocation_too(monkeypatch):
    def thread_of(_):
        time.sleep(0.005)  # so that a pool would start all the threads that it may
        return threading.get_ident()

    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert len(set(for_each_block(thread_of, rows=8, size=1))) == 1


def can_mount():
    return os.geteuid() == 0 and not subprocess.run("unshare --mount true", shell=True).returncode


@pytest.mark.skipif(not can_mount(), reason="needs root, to show a command other cgroup files")
def test_a_command_in_a_small_container_trains_one_trial_at_a_time_and_refuses_what_does_not_fit(project):
    limits = "echo 100000 100000 > cpu.max && echo 2000000000 > memory.max"
    script = f'mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && {limits}) && exec "$@"'
    container = ["unshare", "--mount", "bash", "-c", script, "bash"]
    assert "starting Ray" not in project.run("sweep", "seed=1,2,3", "train.epochs=1", prefix=container).stderr
    said = project.run("train", "model.hidden=[12000,12000]", prefix=container, status=2).stderr
    assert "has 2.0 GB" in said
