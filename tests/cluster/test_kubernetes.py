"""The KubeRay example, as Kubernetes' schemas and Ray's own autoscaler read it."""

from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import yaml

from bp_pipelines.cluster.nodes import KEPT_FOR

VOLUME, CLUSTER = yaml.safe_load_all((Path(__file__).parents[2] / "kubernetes/ray-cluster.yaml").read_text())


def test_its_volume_and_its_pods_are_valid():
    groups = [CLUSTER["spec"]["headGroupSpec"], *CLUSTER["spec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | each["template"] for each in groups]
    checked = [kubernetes_validate.validate(each, "1.33", strict=True) for each in (VOLUME, *pods)]
    assert checked == ["1.33"] * 4


def test_the_autoscaler_may_go_from_no_worker_to_cpus_and_gpus_behind_a_token():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = _derive_autoscaling_config_from_ray_cr(CLUSTER | {"metadata": {"name": "bp", "namespace": "default"}})
    kinds = {
        name: (each["resources"]["CPU"], each["resources"].get("GPU"), each["min_workers"], each["max_workers"])
        for name, each in config["available_node_types"].items()
    }
    assert kinds == {"headgroup": (0, None, 0, 0), "cpu": (8, None, 0, 64), "gpu": (4, 1, 0, 8)}
    assert config["available_node_types"]["gpu"]["labels"] == {KEPT_FOR: "gpu"}
    assert (CLUSTER["spec"]["authOptions"], CLUSTER["spec"]["rayVersion"]) == ({"mode": "token"}, version("ray"))
