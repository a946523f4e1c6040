"""A real Ray autoscaler on loopback, whose nodes are processes of this machine. Its head has no CPUs."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bp.cache import cache_folder
from tests.project import WORKERS_ON_DEMAND, free_port, wait_for

# As an external one, since Ray's wheel lacks the defaults of the type `fake_multinode`.
_PROVIDER = "tests.cluster.lean_ray.Provider"
_START = [sys.executable, "-P", "-u", "-m", "tests.cluster.lean_ray", "start"]
_LEAN = {"enable_metrics_collection": False, "event_stats": False}
_HEAD_ID = "f" * 51 + "0" * 5  # which Ray's fake provider expects
_STORE_BYTES = 100_000_000
_FOLLOW_NODES = """
import json, pathlib, sys, time, ray
ray.init(log_to_driver=False, logging_level="ERROR")
while True:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
    pathlib.Path("nodes.new").write_text(json.dumps([alive, ray.available_resources()]))
    pathlib.Path("nodes.new").replace("nodes.json")
    time.sleep(0.5)
"""


def _config(node_types, address):
    types = {
        name: {"resources": resources | {"object_store_memory": _STORE_BYTES}, "node_config": {}, "max_workers": most}
        | {"labels": labels}
        for name, (resources, most, labels) in node_types.items()
    }
    provider = {"type": "external", "module": _PROVIDER, "use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": True, "gcs_address": address}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    return {f"{name}_commands": [] for name in commands} | {
        "cluster_name": "test",
        "provider": provider | {"head_node_id": _HEAD_ID},
        "available_node_types": types | {"ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0}},
        "head_node_type": "ray.head.default",
        "max_workers": 8,
        "upscaling_speed": 8,
        "idle_timeout_minutes": 0.1,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }


class Autoscaled:
    def __init__(self, folder, env):
        self._folder, self.env = folder, env

    def nodes(self):
        """The resources of each worker node."""
        return json.loads((self._folder / "nodes.json").read_text())[0]

    def free_cpus(self):
        return json.loads((self._folder / "nodes.json").read_text())[1].get("CPU", 0)

    @contextmanager
    def keeping_idle_nodes(self):
        """For Ray's usual five minutes. The autoscaler reads its config again in each round."""
        config, draft = self._folder / "autoscaling.json", self._folder / "autoscaling.new"
        usual = config.read_text()
        draft.write_text(json.dumps(json.loads(usual) | {"idle_timeout_minutes": 5}))
        draft.replace(config)
        try:
            yield
        finally:
            draft.write_text(usual)
            draft.replace(config)


def _end(process):
    everything = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for each in everything:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


@contextmanager
def autoscaled(version, node_types, **on_workers):
    """`node_types` has each type's resources, its most nodes and their labels."""
    with tempfile.TemporaryDirectory(prefix="bp-", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder, port = Path(name), free_port()
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray asks cloud metadata addresses who hosts it
        (folder / "autoscaling.json").write_text(json.dumps(_config(node_types, f"127.0.0.1:{port}")))
        access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        access |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": f"127.0.0.1:{port}"}
        scaling = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_CLOUD_INSTANCE_ID": _HEAD_ID}
        scaling |= {"RAY_enable_autoscaler_v2": str(version - 1), "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID}
        scaling |= WORKERS_ON_DEMAND
        env = os.environ | access | scaling | on_workers | {"HOME": name, "BP_CACHE_DIR": str(cache_folder())}
        del env["RAY_ADDRESS"]
        options = ["--head", "--block", f"--port={port}", "--num-cpus=0", "--include-dashboard=false"]
        options += [f"--temp-dir={name}", f"--object-store-memory={_STORE_BYTES}", "--node-ip-address=127.0.0.1"]
        options += [f"--system-config={json.dumps(_LEAN)}"]
        with (folder / "head.log").open("w") as log:
            command = [*_START, *options, f"--autoscaling-config={name}/autoscaling.json"]
            started = [subprocess.Popen(command, env=env, stdout=log, stderr=log)]
        try:
            wait_for(lambda: "Ray runtime started" in (folder / "head.log").read_text() or started[0].poll())
            assert started[0].poll() is None, (folder / "head.log").read_text()
            started.append(subprocess.Popen([sys.executable, "-c", _FOLLOW_NODES], env=os.environ | access, cwd=folder))
            wait_for((folder / "nodes.json").exists)
            yield Autoscaled(folder, access)
        finally:
            for process in reversed(started):
                _end(process)
