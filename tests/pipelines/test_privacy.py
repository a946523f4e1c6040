"""Nothing that the model does not use reaches the store. Every stored byte is searched for marked cells."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

import bp_pipelines
from tests.tables import least_squares_model, load, predict_file

SHORT = ("train.epochs=2", "model.hidden=[4]", "data.ignore=[secret,born]", "cluster.parallel_trials=1")
MARKS = re.compile(rb"(?i)hidden-?cell|73519|8642\.9|1931-0")


def marked(rows=200):
    """Each cell that must stay private holds one of the marks, and no other cell does."""
    rng, numbers = np.random.default_rng(0), np.arange(rows)
    return pd.DataFrame(
        {
            "card": [f"HIDDENCELL-{number}" for number in numbers],
            "comment": [f"é wrote this to us as hidden{'cell' if number < 2 else number}" for number in numbers],
            "row": 7351900 + numbers,
            "secret": rng.choice(["hiddencell a", "hiddencell b"], rows),
            "born": pd.date_range("1931-01-01", periods=rows).astype(str)[rng.permutation(rows)],
            "same text": "hiddencell",
            "same number": 8642.9,
            "email": [f"{number}@hiddencell.example" if number % 3 == 0 else "nobody" for number in numbers],
            "spelling": ["HIDDEN-CELL.", "hidden-cell", *["Zürich", "Lima"] * (rows // 2 - 1)],
            "a": rng.normal(size=rows).round(2),
            "y": rng.choice(["p", "q"], rows),
        }
    )


def stored_files(project):
    return [project.folder / "mlflow.db", *(path for path in (project.folder / "mlruns").rglob("*") if path.is_file())]


def leaks(project, marks=MARKS):
    return [(path.name, found[0]) for path in stored_files(project) if (found := marks.search(path.read_bytes()))]


def test_no_private_cell_and_no_file_of_the_users_is_stored(project):
    text = marked().to_csv(index=False).replace("\n", "\n" + "hiddencell described," * 10 + "hiddencell label\n", 1)
    Path("table.csv").write_bytes(text.encode("cp1252"))
    Path("uv.lock").write_text("version = 1\n# hiddencell\n")
    Path("pyproject.toml").write_text('[project]\nname = "mine"\n# https://me:hiddencell@index.example\n')
    table = {"data": "table.csv", "target": "y", "quiet": True}
    sweep = bp_pipelines.sweep(SHORT, "optimizer.lr=0.01,0.02", **table)
    run = bp_pipelines.train("train.epochs=1", f"model.init_from={sweep.run_id}", **table)
    assert bp_pipelines.load_model(run.run_id).inputs.names == ["comment", "email", "spelling", "a"]
    assert {"model.py", "encoder.json", "data.json", "roc.png"} <= {path.name for path in stored_files(project)}
    assert b"nobody" in b"".join(path.read_bytes() for path in stored_files(project))  # so the search can find text
    assert leaks(project) == []


def test_what_an_earlier_format_stored_is_not_stored_again(project):
    """The marks are put where format 4 kept a dropped column's cell and a category's rare levels."""
    stored = Path(__file__).parents[1] / "fixtures" / "format4"
    tags = json.loads((stored / "expected.json").read_text())["tags"]["run"]
    elsewhere = project.mlflow.create_experiment("old", str(project.folder / "old"))
    run_id = project.mlflow.create_run(elsewhere, tags=tags).info.run_id
    project.mlflow.log_artifacts(run_id, stored / "run")
    for name, before, after in [
        ("encoder.json", '"rare": [', '"rare": ["hiddencell"'),
        ("data.json", '"sample": "', '"sample": "hiddencell'),
    ]:
        text = (stored / "run" / name).read_text()
        assert before in text
        project.mlflow.log_text(run_id, text.replace(before, after), name)
    table = {"data": stored / "rows.csv", "quiet": True}
    assert bp_pipelines.reproduce(run_id, "tracking.experiment=bp", **table).identical
    bp_pipelines.train(f"model.init_from={run_id}", "train.epochs=1", **table)
    assert leaks(project) == []


def test_a_rare_level_is_never_said_to_be_unseen(save):
    frame = pd.DataFrame({"x": ["rare", *["a", "b"] * 50], "y": np.arange(101) / 7})
    model = least_squares_model(load(save(frame), "y", valid_fraction=0.0, test_fraction=0))
    assert predict_file(model, save(frame, "same.csv"))[1] == ""
    assert "a category that training saw rarely or never" in predict_file(model, save("x\nrare\n", "new.csv"))[1]
