"""What format 1 stored must open in every later bp. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd

import bp_pipelines
from bp_pipelines.jobs import checkpoints

FORMAT1 = Path(__file__).parents[1] / "fixtures" / "format1"
EXPECTED = json.loads((FORMAT1 / "expected.json").read_text())


def test_a_stored_run_predicts_and_is_reproduced(project):
    tags = EXPECTED["run_tags"]
    run_id = project.mlflow.create_run(project.mlflow.create_experiment("old"), tags=tags).info.run_id
    project.mlflow.log_artifacts(run_id, FORMAT1 / "run")
    predicted = bp_pipelines.load_model(run_id).predict(pd.read_csv(FORMAT1 / "rows.csv")[:5])
    pd.testing.assert_frame_equal(predicted, pd.DataFrame(EXPECTED["predictions"]), rtol=1e-9)
    again = bp_pipelines.reproduce(run_id, data=FORMAT1 / "rows.csv")
    assert (again.identical, again.weights_sha256) == (True, tags["bp.weights_sha256"])


def test_a_stored_checkpoint_is_resumed(project):
    job = shutil.copytree(FORMAT1 / "job", project.folder / "outputs" / "20260101-000000-00000000")
    stored = checkpoints.latest(job / "checkpoints" / "0", up_to_epoch=10**6)
    result = bp_pipelines.resume("last", f"tracking.uri={project.uri}")
    assert (result.status, result.last_weights_sha256) == ("finished", EXPECTED["resumed_last_weights_sha256"])
    assert result.train_seconds > stored.progress.seconds > 0
    assert [step for step, _ in project.curve(result.run_id, "valid_loss")] == list(range(1, result.epochs + 1))
