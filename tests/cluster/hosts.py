"""Hosts on one machine: each has its own network, processes, name, /dev/shm and Ray folder, and no route out."""

import os
import shlex
import shutil
import subprocess

NAMES = ("postgres", "mlflow", "ray-head", "bp", "worker-1", "worker-2", "worker-3", "worker-4")
ADDRESSES = {name: f"10.213.0.{number}" for number, name in enumerate(NAMES, 10)}


def missing():
    """Why this machine cannot make hosts, if it cannot."""
    if os.geteuid() or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return "needs root on Linux, with iproute2"
    return "cannot make namespaces" if subprocess.run(["unshare", "--net", "true"]).returncode else None


def _ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder, aliases):
        self._prefix, self._hosts_file, self._processes = f"bp{os.getpid()}-", folder / "hosts", []
        lines = [f"{address} {name} {' '.join(aliases.get(name, []))}" for name, address in ADDRESSES.items()]
        self._hosts_file.write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
        switch = self._prefix + "switch"
        _ip(f"netns add {switch}")
        _ip(f"-n {switch} link add switch up type bridge")
        for name, address in ADDRESSES.items():
            host = self._prefix + name
            _ip(f"netns add {host}")
            _ip(f"-n {switch} link add {name} up master switch type veth peer name eth0 netns {host}")
            for line in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                _ip(f"-n {host} {line}")

    def start(self, name, command, *, hidden=(), shm_size="50%", **popen):
        """Killing the process that is returned kills everything on the host, like a power cut."""
        private = [f"mkdir -p {path} && mount -t tmpfs none {path}" for path in ("/tmp/ray", *hidden)]
        private += [f"mount -t tmpfs -o size={shm_size} none /dev/shm"]
        setup = [f"echo {name} > /proc/sys/kernel/hostname", f"mount --bind {self._hosts_file} /etc/hosts", *private]
        script = " && ".join([*setup, shlex.join(map(str, command))]) + "; exit $?"
        namespaces = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._processes.append(subprocess.Popen([*self._on(name), *namespaces, "bash", "-c", script], **popen))
        return self._processes[-1]

    def beside(self, host, command, **run):
        """Runs a command on a host that `start` returned, like `docker exec`."""
        children = subprocess.check_output(["cat", f"/proc/{host.pid}/task/{host.pid}/children"], text=True).split()
        assert children, "the host is not running"
        enter = ["nsenter", f"--target={children[0]}", "--net", "--mount", "--uts", "--pid"]
        return subprocess.run([*enter, *command], capture_output=True, text=True, **run)

    def received_bytes(self, name):
        return int(subprocess.check_output([*self._on(name), "cat", "/sys/class/net/eth0/statistics/rx_bytes"]))

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for name in (*NAMES, "switch"):
            _ip(f"netns delete {self._prefix}{name}")

    def _on(self, name):
        return ["ip", "netns", "exec", self._prefix + name]
