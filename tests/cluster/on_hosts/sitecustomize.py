"""Loaded on the test hosts. Ray finds its own address by a route look-up to a public resolver; aim it at the head."""

import sys
from importlib.machinery import PathFinder


class _Redirect:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_redirect(module):
            load(module)
            real = module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: real(address or "ray-head:6379")

        spec.loader.exec_module = load_and_redirect
        return spec


sys.meta_path.insert(0, _Redirect)
