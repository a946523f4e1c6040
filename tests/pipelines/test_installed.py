"""bp as a user gets it: installed, in a folder of their own, on a machine that it must not leave."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SWEEP = ["sweep", "seed=1,2", "train.epochs=2", "cluster.parallel_trials=2"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_sweeps_beside_a_users_own_conf_and_pipelines(project, tmp_path, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *alone, "-w", tmp_path, REPOSITORY], check=True)
        requirement = next(tmp_path.glob("*.whl"))
    elif shutil.which("git") and (REPOSITORY / ".git").exists():
        requirement = f"git+{REPOSITORY.as_uri()}"
    else:
        pytest.skip("needs git and a checkout")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python, packages = tmp_path / "env/bin/python", next(tmp_path.glob("env/lib/*/site-packages"))
    # The dependencies are borrowed by path, which leaves out the editable install of bp itself.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([python, *pip[1:], "install", "--ignore-installed", *alone, requirement], check=True)
    for name in ("conf", "pipelines"):
        (project.folder / name).mkdir()
        (project.folder / name / "__init__.py").write_text("raise RuntimeError('not yours')")
        (project.folder / name / "config.yaml").write_text("seed: not yours")
    sweep = project.json(*SWEEP, program=[tmp_path / "env/bin/bp"], env={"PYTHONPATH": str(project.folder)})
    assert [trial["status"] for trial in sweep["trials"]] == ["finished"] * 2
    assert (packages / "bp_pipelines/conf/data/digits.yaml").exists()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_nothing_connects_or_listens_off_loopback(project):
    from bp_pipelines.offline import SWITCHES

    # Without the switches that this process has set, and without what makes MLflow think that it is being tested.
    unset = [f"-u{name}" for name in (*SWITCHES, "CI", "PYTEST_CURRENT_TEST")]
    trace = ["strace", "--seccomp-bpf", "-f", "-o", "trace", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    project.run(*SWEEP, prefix=["env", *unset, *trace])
    calls = re.findall(r'(\w+)\(.*?port=htons\((\d+)\).*?"([\d.:a-f]+)"', (project.folder / "trace").read_text())
    assert len(calls) > 10
    # Ray finds a free port by binding port 0 on any address, and closes it without listening.
    used = {address for call, port, address in calls if (call, port) != ("bind", "0")}
    assert used <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
