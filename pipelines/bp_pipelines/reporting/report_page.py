"""A report as one HTML file. It has no script, and its policy lets a browser fetch nothing."""

import base64
import shlex
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bp_pipelines.config.overrides import as_text
from bp_pipelines.data.split import PARTS, Split
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.records.kept import Kept
from bp_pipelines.reporting import report_pictures
from bp_pipelines.reporting.blocks import Block, Grid, as_html
from bp_pipelines.reporting.terminal import printable
from bp_pipelines.serial import from_json

if TYPE_CHECKING:
    from bp_pipelines.reporting.report import Report

_MOST_DRAWN = 30
_ABOUT_CURVES = (
    "Each line is the mean of a setting's repeats and of any folds, until the first repeat stopped. "
    "With several repeats, its band reaches one standard deviation to either side."
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
html { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2.2rem }
p { max-width: 52rem; overflow-wrap: anywhere }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; margin: 0.8rem 0 }
th, td { padding: 0.25rem 1.1rem 0.25rem 0; text-align: left; white-space: nowrap; border-bottom: 1px solid #e4e4e4 }
th { border-bottom-color: #1c1c1c }
img { max-width: 100% }
pre { background: #f4f4f4; padding: 0.6rem; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer }
"""


def _image(svg: bytes, shows: str) -> str:
    return f'<img alt="{shows}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'


def _command(purpose: str, line: str) -> str:
    return f"{as_html([purpose])}<pre>{escape(printable(line))}</pre>"


def _pictures(report: "Report") -> Iterator[str]:
    """Of the first set of rows, since scores on others cannot be set beside those."""
    places = [place for place, each in enumerate(report.settings) if each.group == 1 and each.against_best]
    if len(names := list(map(report.name, places[:_MOST_DRAWN]))) > 1:
        found = {metric: each[: len(names)] for metric, each in report.differences().items()}
        yield _image(report_pictures.differences(names, found), "Each difference from the best, with its interval")
    coloured = zip(names[: report_pictures.COLOURED], report.trials, strict=False)
    curves = [(name, [each.kept.curve() for each in setting.repeats]) for name, setting in coloured]
    if curves := [(name, own) for name, own in curves if all(own)]:
        first_epoch = curves[0][1][0][0]
        wanted = ("train_loss", report.metric if report.metric in first_epoch else "valid_loss")
        metrics = [name for name in dict.fromkeys(wanted) if name in first_epoch]
        yield f"<h2>Curves</h2>{as_html([_ABOUT_CURVES])}"
        yield _image(report_pictures.curves(curves, metrics), "The best settings' scores at each epoch")


def _data(trial: Kept) -> Iterator[Block]:
    """It shows no cell."""
    stored, record = trial.stored, trial.stored.run
    if "encoder.json" in record.lacks:
        return
    encoder, config = from_json(Encoder, stored.document("encoder.json")), record.config.data
    kind = f"one of {len(encoder.target.labels):,} classes" if encoder.target.labels else "a number"
    yield f"The best setting predicts {encoder.target.name}, {kind}, from {len(encoder.inputs.names):,} columns."
    if split := stored.document("data.json")["split"]:
        counts = dict(zip(PARTS, np.bincount(Split.from_json(split).membership, minlength=3).tolist(), strict=True))
        column = config.time_column or config.split_by_group
        how = f"by {column}" if column else "at random"
        folds = f"in {config.folds} folds" if config.folds not in (1, "auto") else f"{counts['valid']:,} for validation"
        training, testing = f"{counts['train']:,} for training", f"{counts['test']:,} for testing"
        yield f"Its file's rows were split {how}: {training}, {folds}, and {testing}."
    roles = {config.valid_path: "validation rows", config.test_path: "test rows"}
    files = [[Path(path).name, roles.get(path, "data"), digest] for path, digest in record.inputs.items()]
    yield Grid(["file", "holds", "SHA-256"], files) if files else f"The data is bp's built-in {config.name}."


def _how_to_repeat(report: "Report") -> Iterator[str]:
    names = [name if name.lower().endswith(".zip") else job.label.run_id for name, job in report.jobs.items()]
    for name, job in zip(names, report.jobs.values(), strict=True):
        spec = job.record().spec
        if began := shlex.join(spec.sweep_command) if job.is_sweep else job.label.command:
            yield _command(f"{job.label.name} began as:", began)
        made_by = f"bp {spec.provenance['bp']} made it."
        yield _command(f"{made_by} To train it again and compare the bits:", shlex.join(["bp", "reproduce", name]))
    command = ["bp", "report", *names, "-o", "report.html", *["--test"] * report.has_test]
    yield _command("To make this page again:", shlex.join(command))


def page(report: "Report") -> str:
    best, jobs = report.trials[0].repeats[0], list(report.jobs.values())
    title = escape(printable(jobs[0].label.name + (f", and {len(jobs) - 1} more" if len(jobs) > 1 else "")))
    config = Grid(["key", "value"], [[key, as_text(value)] for key, value in best.result.params.items()])
    body = [
        f"<h1>{title}</h1>",
        as_html(report.tables()),
        as_html([" ".join(report.legend()), *report.notes]),
        *_pictures(report),
        f"<h2>Data</h2>{as_html(_data(best.kept))}",
        "<h2>To repeat it</h2>",
        *_how_to_repeat(report),
        f"<details><summary>Every key of the best setting's first repeat</summary>{as_html([config])}</details>",
    ]
    head = [
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<meta name="viewport" content="width=device-width"><title>{title}</title><style>{_STYLE}</style>',
    ]
    return "\n".join(['<!doctype html>\n<html lang="en"><head>', *head, "</head><body>", *body, "</body></html>\n"])
