"""Every use of a private part of Ray. When a new Ray breaks something, look here first."""

import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

LISTENS_ON_LAN = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # 0 or 1, on any system. Unset, it is 0 on a Mac
_TOKEN_LOADER = "ray._raylet:AuthenticationTokenLoader.instance"
_GCS_CLIENT = "ray._raylet:GcsClient"
_LOCAL_NODE_IDS = "ray._private.services:find_node_ids"
_MAY_LISTEN_ON_LAN = "ray._private.ray_constants:ENABLE_RAY_CLUSTER"
_PRINTS_WORKER_ERRORS = "ray._private.worker:_worker_logs_enabled"
_DASHBOARD_CHECK = "ray._private.utils:get_dashboard_dependency_error"
_MONITORS = [f"ray._private.node:Node.start_{name}" for name in ("api_server", "monitor", "log_monitor")]
_COMMAND_LINE = "ray.scripts.scripts"
_OWN_GCS_CLIENT = "ray.experimental.internal_kv:internal_kv_get_gcs_client"
_CLUSTER_STATUS = "ray.core.generated.autoscaler_pb2:GetClusterStatusReply"
_OLDER_STATUS_KEY = "ray._private.ray_constants:DEBUG_AUTOSCALING_STATUS"
_CLIENT_IS_CONNECTED = "ray.util.client:ray.is_connected"

# A test looks each of these up, so that it fails by name when Ray moves one.
PARTS = [_TOKEN_LOADER, _GCS_CLIENT, _LOCAL_NODE_IDS, _MAY_LISTEN_ON_LAN, _PRINTS_WORKER_ERRORS, _DASHBOARD_CHECK]
PARTS += [*_MONITORS, _COMMAND_LINE, _OWN_GCS_CLIENT, _CLUSTER_STATUS, _OLDER_STATUS_KEY, _CLIENT_IS_CONNECTED]
START_COMMAND = [sys.executable, "-P", "-u", "-m", _COMMAND_LINE, "start"]


def _replace(part: str, value: Any) -> Any:
    """Returns what was there."""
    module, _, path = part.partition(":")
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_path}")
    before = getattr(owner, name)
    setattr(owner, name, value)
    return before


@contextmanager
def _replaced(part: str, value: Any) -> Iterator[None]:
    before = _replace(part, value)
    try:
        yield
    finally:
        _replace(part, before)


@contextmanager
def settings_read_again() -> Iterator[None]:
    """Ray reads its token and its network setting once, but this process may use several clusters in turn."""
    tokens = pkgutil.resolve_name(_TOKEN_LOADER)()
    tokens.reset_cache()
    try:
        with _replaced(_MAY_LISTEN_ON_LAN, os.environ[LISTENS_ON_LAN] == "1"):
            yield
    finally:
        tokens.reset_cache()


@contextmanager
def without_worker_errors() -> Iterator[None]:
    """bp reports a lost worker in its own words."""
    with _replaced(_PRINTS_WORKER_ERRORS, False):
        yield


def cluster_node_ids(address: str) -> set[str]:
    return {node.hex() for node in pkgutil.resolve_name(_GCS_CLIENT)(address=address).get_all_node_info(timeout=10)}


def local_node_ids() -> set[str]:
    return set(pkgutil.resolve_name(_LOCAL_NODE_IDS)())


class AutoscalerReport(NamedTuple):
    round: float
    is_adding_nodes: bool  # or is trying to
    refused: set[str] | None  # the ids of the placement groups that it can add no nodes for


def autoscaler_report() -> AutoscalerReport | None:
    """The latest, of either of Ray's two autoscalers. A cluster of fixed size usually has one that only watches."""
    client = pkgutil.resolve_name(_OWN_GCS_CLIENT)()
    state = pkgutil.resolve_name(_CLUSTER_STATUS).FromString(client.get_cluster_status(10)).autoscaling_state
    if state.autoscaler_state_version:
        is_adding = state.pending_instance_requests or state.pending_instances or state.failed_instance_requests
        refused = {request.details.partition(":")[0] for request in state.infeasible_gang_resource_requests}
        return AutoscalerReport(state.autoscaler_state_version, bool(is_adding), refused)
    if stored := client.internal_kv_get(pkgutil.resolve_name(_OLDER_STATUS_KEY).encode(), None, 10):
        status = json.loads(stored)
        nodes = status.get("autoscaler_report") or {}
        launches = (nodes.get("node_availability_summary") or {}).get("node_availabilities") or {}
        has_failed = any(not each["is_available"] for each in launches.values())
        is_adding = nodes.get("pending_nodes") or nodes.get("pending_launches") or has_failed
        return AutoscalerReport(status["time"], bool(is_adding), None)
    return None


def start_lean_head(folder: Path, cpus: int, gpus: int, memory: int, store: int | None) -> str:
    """Returns its address. Nobody watches a private Ray, so it runs without the processes that monitor it."""
    import ray

    for monitor in _MONITORS:
        _replace(monitor, lambda *_, **__: None)
    _replace(_DASHBOARD_CHECK, ImportError)  # so that its agent loads as little as it can
    lean = {
        "enable_metrics_collection": False,
        "event_stats": False,
        "raylet_report_resources_period_milliseconds": 1000,
    }
    quiet: dict[str, Any] = {"include_dashboard": False, "log_to_driver": False, "_system_config": lean}
    sizes: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus, "_memory": memory, "object_store_memory": store}
    ray.init("local", _temp_dir=str(folder), **sizes, **quiet)
    return str(ray.get_runtime_context().gcs_address)


def is_a_client() -> bool:
    """Whether this process is connected through Ray Client."""
    return bool(pkgutil.resolve_name(_CLIENT_IS_CONNECTED)())
