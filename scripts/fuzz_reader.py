"""Reads mangled tables and overrides, and stops at a traceback or a hang: `fuzz_reader [ROUNDS] [SEED]`.

Each round damages a small table in a few random ways, reads it for training, describes it, and predicts it with a
model of the clean table. An InputError is a right answer. Any other exception is not, and its file is kept.
"""

import faulthandler
import gzip
import io
import random
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd

from bp_pipelines import InputError
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.reporting.data_summary import describe
from tests.tables import customers, least_squares_model, load, predict_file

HANG_SECONDS = 30
PIECES = [
    *",;\t|\"'\n\r .-+:/%$€()[]{}\\#=\0é継\ufeff\ufdd0\ufdd1",
    *("NA", "1e999", "inf", "nan", "1,234", "1.234", "1.2K", "5 kg", "5\\E", "Total", "01/02/03", "31 Feb 2020"),
    *("25:61", "9" * 25, "0 days", "P1DT", "true", "\n\n", "${", "٣", "²", "0000-00-00", "-0", "9" * 400),
]
SETTINGS = [
    *[{}] * 12,
    *({"decimal": "comma"}, {"day_first": True}, {"task": "classification"}, {"header": False}),
    *({"dates": ["joined"]}, {"dates": {"visits": "excel"}}, {"dates": {"joined": "%y-%m-%d"}}, {"missing": ["-1"]}),
    *({"numeric": ["city"]}, {"categorical": ["income"]}, {"split_by_time": "joined"}, {"split_by_group": "city"}),
]


def _mangled_text(rng: random.Random, text: str) -> str:
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        at = rng.randrange(len(text) + 1) if rng.random() < 0.7 else min(len(text), rng.randrange(120))
        piece = rng.choice(PIECES)
        kinds = [text[:at] + piece + text[at + rng.randrange(12) :], text[:at], text.replace(rng.choice(PIECES), piece)]
        text = rng.choices(kinds, [6, 1, 2])[0]
    return text


def _mangled_file(rng: random.Random, clean: pd.DataFrame) -> tuple[str, bytes]:
    frame = clean[: rng.choice([1, 3, 25, 70, 70])].astype(object)
    for _ in range(rng.choice([0, 1, 1, 3])):
        rows = rng.sample(range(len(frame)), rng.choice([1, 1, len(frame)]))
        suffix, column = rng.choice(PIECES), rng.randrange(frame.shape[1])
        frame.iloc[rows, column] = [rng.choice([f"{each}{suffix}", suffix]) for each in frame.iloc[rows, column]]
    name, file = rng.choices(["a.csv", "a.jsonl", "a.parquet", "a.xlsx", "a.csv.gz"], [12, 2, 2, 1, 1])[0], io.BytesIO()
    if name == "a.parquet":
        frame.astype(str).to_parquet(file)
    elif name == "a.xlsx":
        frame.replace("[\0\r]", "", regex=True).to_excel(file, index=False)
    else:
        as_lines = name == "a.jsonl"
        text = frame.to_json(orient="records", lines=True) if as_lines else frame.to_csv(sep=rng.choice(",;\t"))
        file.write(_mangled_text(rng, text).encode(rng.choices(["utf-8", "utf-16", "cp1252"], [8, 1, 1])[0], "replace"))
    content = bytearray(gzip.compress(file.getvalue()) if name.endswith(".gz") else file.getvalue())
    if content and rng.random() < 0.15:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return name, bytes(content)


def main(rounds: int = 20_000, seed: int = 0) -> None:
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)
    folder, clean, outcomes = Path(tempfile.mkdtemp(prefix="bp-fuzz-")), customers(70), Counter[str]()
    clean.to_csv(folder / "clean.csv", index=False)
    model = least_squares_model(load(folder / "clean.csv", "income"))
    for number in range(rounds):
        rng = random.Random(f"{seed}/{number}")
        name, content = _mangled_file(rng, clean)
        (path := folder / name).write_bytes(content)
        target, settings = rng.choice(["churn", "churn", "income", "income", "8"]), rng.choice(SETTINGS)
        override = _mangled_text(rng, rng.choice(["data.dates={a:%Y,b}", "data.ignore=[a,b]", "seed=range(1,3)"]))
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            with suppress(InputError):
                data = load(path, target, **settings)
                list(describe(data)), data.dataset()
                outcomes["read"] += 1
            with suppress(InputError):
                predict_file(model, path)
                outcomes["predicted"] += 1
            with suppress(InputError):
                build_space(Request([override]), sweeping=True) if number % 10 == 0 else None
        except Exception:
            print(f"round {number}: {path}, target {target}, {settings}, override {override!r}", file=sys.stderr)
            raise
    print(f"no traceback or hang in {rounds:,} rounds: {dict(outcomes)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
