"""For the tests of each stored format."""

import shutil

import pandas as pd

import bp_pipelines


def fingerprints(trials):
    return [(each["status"], each["weights_sha256"], each["params"]["model.dropout"]) for each in trials]


def assert_is_extended(project, fixtures, run_id):
    """The stored search of six trials keeps them, and its new ones are settled by the defaults that it began with."""
    shutil.copy(fixtures / "rows.csv", project.folder)
    for path in project.folder.glob("mlruns/**/*.json"):
        path.write_text(path.read_text().replace('"/project', f'"{project.folder}'))
    before = bp_pipelines.resume(run_id, quiet=True).to_json()["trials"]
    bp_pipelines.export(run_id, "old.zip", with_data=True)
    report = bp_pipelines.report("old.zip", test=True)
    assert report.to_json() == bp_pipelines.report(run_id, test=True).to_json()
    assert len(report.settings) == 6 and report.settings[0].parameters
    report.save("old.html")
    rows = pd.read_csv("rows.csv", sep=None, engine="python")
    assert bp_pipelines.load_model("old.zip").predict(rows).equals(bp_pipelines.load_model(run_id).predict(rows))
    assert bp_pipelines.reproduce("old.zip", "cluster.parallel_trials=1", quiet=True).identical
    longer = bp_pipelines.resume(run_id, "sweep.trials=8", "cluster.parallel_trials=1", quiet=True)
    after = longer.to_json()["trials"]
    assert (longer.error, fingerprints(after[:6]), len(after)) == (None, fingerprints(before), 8)
    assert {each["params"]["train.batch_size"] for each in after} == {32}
    assert bp_pipelines.reproduce(run_id, "cluster.parallel_trials=1", quiet=True).identical
