"""Ray's command line and its fake provider, whose nodes here start without the processes that serve onlookers."""

import ray._private.node
import ray._private.utils
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider as Provider  # noqa: F401

for name in ("start_api_server", "start_log_monitor", "start_ray_client_server"):
    setattr(ray._private.node.Node, name, lambda *_, **__: None)
ray._private.utils.get_dashboard_dependency_error = ImportError  # so that each node's agent loads as little as it can

if __name__ == "__main__":
    from ray.scripts.scripts import main

    main()
