import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from tests.project import free_port

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorials_commands_give_what_it_says(project):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S)).replace("5001", str(free_port()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with Path("said.txt").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-ec", script], env=environment, stdout=said, stderr=said, start_new_session=True
        )
    try:
        assert shell.wait(300) == 0, Path("said.txt").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    run, columns = json.loads(Path("run.json").read_text()), pd.read_csv("report/columns.csv", index_col="name")
    assert run["positive_share"] == pytest.approx(0.1, abs=0.03) and run["threshold"] < 0.5
    assert set(columns.index[:3]) == {"amount", "income", "late_payments"} and "loan" not in columns.index
    assert abs(columns.importance["branch"]) < 0.005
    review = pd.read_csv("to_review.csv")
    assert ((review.prediction == "default") == (review.probability_default >= 0.05)).all()
    assert set(review.reason_1[review.probability_default > 0.5]) <= {"amount", "income", "late_payments"}
    assert json.loads(Path("answer.json").read_text())["predictions"][0]["prediction"] == "default"
