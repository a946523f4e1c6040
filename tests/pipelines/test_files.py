"""Formats, encodings, rows that are not data, and files that are built to exhaust the reader."""

import datetime
import gzip
import itertools
import re
import resource
import subprocess
import sys
import uuid
import zipfile
import zlib

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bp_pipelines import InputError
from bp_pipelines.reporting.data_summary import describe
from tests.tables import arrays, customers, least_squares_model, load, predict_file, read_text

CLEAN = customers(90)
SALES = pd.DataFrame({"area": np.repeat(["North", "South", "East"], 30), "ads": CLEAN.visits + 1.5, "y": CLEAN.income})


def said(data):
    return "\n".join(describe(data))


def rows_of(data):
    return len(data.source.main.y)


def to_workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="rows", startrow=3, startcol=1, index=False)


def to_zstandard(frame, path):
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        file.write(frame.to_csv(index=False).encode())


WRITERS = {
    **dict.fromkeys(
        ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip", "a.tar", "a.tar.gz"], lambda frame, path: frame.to_csv(path)
    ),
    "a.csv.zst": to_zstandard,
    "gzipped.csv": lambda frame, path: frame.to_csv(path, compression="gzip"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "表 (1).parquet": lambda frame, path: frame.astype({"balance": "float32", "city": "category"}).to_parquet(path),
    "a.xlsx": to_workbook,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_csvs_arrays(name, save, tmp_path):
    WRITERS[name](CLEAN, tmp_path / name)
    assert arrays(load(tmp_path / name)) == arrays(load(save(CLEAN)))


def test_a_partitioned_folder_is_one_table_whose_keys_are_columns(save, tmp_path):
    frame = CLEAN.assign(shop=np.where(CLEAN.index < 40, "007", "7"))
    frame.to_parquet(folder := tmp_path / "parts", partition_cols=["shop"], index=False)
    (folder / "_SUCCESS").touch()
    before = load(folder)
    assert arrays(before) == arrays(load(save(frame)))
    frame[:1].drop(columns="shop").to_parquet(folder / "shop=7" / "more.parquet", index=False)
    assert load(folder).files != before.files


def test_parquets_own_types(tmp_path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(2021, 4, 8)] * 15
    ids = pa.array([uuid.UUID(int=n * 2**120 + 255).bytes for n in range(30)], pa.uuid())
    table = pa.table({"id": ids, "ends": ends, "tags": [["a"], ["b", "c"]] * 15, "churn": ["x", "y", "y"] * 10})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    summary = said(load(tmp_path / "a.parquet"))
    for expected in ("ends (2021-04-08 to 9999-12-31)", "tags (2)", "id (identifier"):
        assert expected in summary


def test_typed_numbers_never_take_the_training_files_marks(save, tmp_path):
    rows = "".join(f"{n}.{n}00,5;{n * 1100},5\n" for n in range(1, 10))
    model = least_squares_model(load(save("a;y\n" + rows), "y", scale="standard"))
    new = pd.DataFrame({"a": [1.125], "blob": ["é"]})
    new.to_excel(tmp_path / "new.xlsx", index=False)
    new.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    new.astype({"a": "float32"}).assign(blob=b"\xff").to_parquet(tmp_path / "new.parquet")
    for name in ("new.xlsx", "new.jsonl", "new.parquet"):
        assert predict_file(model, tmp_path / name)[0] == pytest.approx([1.125])


def test_a_workbooks_merged_cells_durations_and_formulas(save, tmp_path):
    book = openpyxl.Workbook()
    book.active.append([*SALES, "worked", "double"])
    for row, values in enumerate(SALES.itertuples(index=False), 2):
        book.active.append([*values, datetime.timedelta(minutes=45 * row), f"=B{row}*2"])
    for first in (2, 32, 62):
        book.active.merge_cells(f"A{first}:A{first + 29}")
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="row 2, column double: its formulas have no stored values"):
        load(path, "y")
    as_csv = SALES.assign(worked=0.75 * (SALES.index + 2))
    assert arrays(load(path, "y", ignore=["double"])) == arrays(load(save(as_csv), "y"))


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp932", ["東京", "大阪", "札幌"]),
        ("cp1250", ["Gdańsk", "Łódź Widzew", "Świętochłowice"]),
        ("cp1251", ["Москва", "Казань", "Омск"]),
    ],
)
def test_an_encoding_is_said_and_stored_and_unicode_still_predicts(save, encoding, towns):
    frame = pd.DataFrame({"town": towns * 20, "y": [1.5, 2.5, 3.5] * 20})
    data = load(save(frame.to_csv(index=False).encode(encoding)), "y")
    assert f"as {encoding}, in which it has {towns[0]!r}. If that is wrong, set data.encoding" in said(data)
    for new_encoding in (encoding, "utf-8", "utf-16"):  # one short line is too little to tell a legacy encoding by
        new = save(f"town\n{towns[1]}\n".encode(new_encoding), "new.csv")
        assert predict_file(least_squares_model(data), new)[0] == pytest.approx([2.5])


def test_unicode_that_nothing_announces_is_refused_with_the_key(save):
    with pytest.raises(InputError, match=r"set data\.encoding"):
        load(save(SALES.to_csv(index=False).encode("utf-16-le")), "y")


def test_a_stray_byte_in_unicode_shows_in_the_cell_that_is_printed(save):
    content = "town,y\nMünchen,1.5\n".encode() + "Köln,2.5\n".encode("cp1252") + "Zürich,3\n".encode() * 30
    assert "MÃ¼nchen" in said(load(save(content), "y"))


@pytest.mark.parametrize("label", ["{} Total", "Summe {}", "{}小計", "Subtotal", "", "All"])
@pytest.mark.parametrize("above", [False, True])
def test_subtotals_are_left_out_and_counted(save, label, above):
    parts = []
    for area, rows in SALES.groupby("area", sort=False):
        total = rows[["ads", "y"]].sum().to_frame().T.assign(area=label.format(area))
        parts += [total, rows] if above else [rows, total]
    grand = SALES[["ads", "y"]].sum().to_frame().T.assign(area="Grand Total")
    data = load(save(pd.concat([*parts, grand])[list(SALES)]), "y")
    assert "left out 4 rows of table.csv with totals" in said(data)
    assert arrays(data) == arrays(load(save(SALES), "y"))


ADS, Y = SALES.ads, SALES.y


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], [("All", ADS.sum(), Y.sum())]),
        ([("United Kingdom", ADS.sum(), Y.sum())], []),
        ([], [("Yhteensä", "", Y.sum()), ("VAT", "", Y.sum() / 5)]),
        ([], [("Total", ADS.sum(), Y.sum()), ("Mean", ADS.mean(), Y.mean()), ("Max", ADS.max(), Y.max())]),
        ([], [("Median", ADS.median(), Y.median())]),
    ],
)
def test_a_grand_total_is_known_by_its_numbers_whatever_it_is_called(save, above, below):
    rows = pd.DataFrame([*above, *SALES.itertuples(index=False), *below], columns=list(SALES))
    assert arrays(load(save(rows), "y")) == arrays(load(save(SALES), "y"))


def test_a_level_that_only_sounds_like_a_total_is_data(save):
    for rows in (3, 30):
        claims = SALES.assign(area=np.where(SALES.index % rows == 2, "Total loss", "Average"))
        assert rows_of(load(save(claims), "y")) == 90
    assert rows_of(load(save(SALES.to_csv(index=False) + "Total,3.5,20000\n"), "y")) == 91


def test_a_second_header_above_text_is_no_class(save):
    survey = CLEAN[["city", "churn"]].to_csv(index=False).replace("\n", "\nYour town?,Would you leave?\n", 1)
    data = load(save(survey))
    assert (data.source.labels, rows_of(data)) == (["no", "yes"], 90)
    assert "left out row 2 of table.csv, which describes the columns" in said(data)


def test_a_column_that_the_header_does_not_name_is_read(save):
    text = SALES.assign(flag=np.where(SALES.index % 9 == 8, "CR", "")).to_csv(index=False).replace("flag", "")
    assert "column_4 (2)" in said(load(save(text), "y"))


def test_a_row_with_gaps_is_predicted_even_if_it_is_the_last(save):
    model = least_squares_model(load(save(SALES), "y"))
    assert len(predict_file(model, save("area,ads,y\nNorth,3,\nEast,,\n", "new.csv"))[0]) == 2


def test_rows_keep_their_numbers_across_blocks_blank_lines_and_cells_of_several_lines(save, monkeypatch):
    monkeypatch.setattr("bp_pipelines.data.tables.delimited._BLOCK_BYTES", 900)
    rows = [
        f'{n}.5,"two\nlines",a\n' if n % 170 == 0 else "\n" if n % 99 == 0 else f"{n}.5,one,b\n" for n in range(1, 900)
    ]
    text = "x,note,churn\n" + "".join(rows)
    assert read_text(save(text), ["x"])["x"] == [row.partition(",")[0] for row in rows if row.strip()]
    line = text[: text.index("800.5")].count("\n") + 1
    with pytest.raises(InputError, match=f"row {line}, column x: 'many'"):
        load(save(text.replace("800.5", "many")))


@pytest.mark.parametrize(
    ("content", "name", "what"),
    [
        (b"\xd0\xcf\x11\xe0" + bytes(99), "a.csv", "old or password-protected Excel workbook"),
        (b"SQLite format 3\0", "a.db", "SQLite database"),
        (b"ARROW1\0\0", "a.feather", "Arrow or Feather"),
        (gzip.compress(b"\x80\x05abc", mtime=0), "a.gz", "pickle"),
        (b"<html><table>", "a.csv", "web page"),
        (b'[{"churn": 1}]', "a.json", "JSON"),
        (b"1,2", "a.sas7bdat", "SAS file"),
    ],
)
def test_another_format_is_named_for_what_it_is(save, content, name, what):
    with pytest.raises(InputError, match=f"{what}.*, which bp does not read"):
        load(save(content, name))


def test_an_archive_of_several_files_is_not_guessed_at(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("train.csv", "test.csv", "__MACOSX/._train.csv"):
            archive.writestr(name, "x")
    with pytest.raises(InputError, match=r"holds 2 files \(train.csv, test.csv\)"):
        load(tmp_path / "a.zip")


def four_gibibytes(piece):
    """Gzipped. A gzip file may be many members in a row, so one member is made and repeated."""
    return zlib.compress(piece * (2**24 // len(piece)), wbits=31) * 256


def with_far_row(path):
    SALES.to_excel(path.with_name("near.xlsx"), index=False)
    with zipfile.ZipFile(path.with_name("near.xlsx")) as near, zipfile.ZipFile(path, "w") as far:
        row = b'<row r="2000000000"><c r="A2000000000"><v>1</v></c></row></sheetData>'
        for name in near.namelist():
            far.writestr(name, near.read(name).replace(b"</sheetData>", row))


def test_what_is_built_to_exhaust_the_reader_is_refused_within_a_cap_on_memory_and_time(tmp_path):
    head = gzip.compress(b"x,y\n")
    (tmp_path / "line.gz").write_bytes(four_gibibytes(b"a"))
    (tmp_path / "rows.gz").write_bytes(head + four_gibibytes(b"1.25000,2.50000\n"))
    (tmp_path / "blank.gz").write_bytes(head + four_gibibytes(b"\n"))
    (tmp_path / "cell.gz").write_bytes(head + gzip.compress(b'1,"') + four_gibibytes(b"abcdefg\n"))
    (tmp_path / "wide.csv").write_text("y" + "," * 5_000_000 + "x\n")
    (tmp_path / "deep.jsonl").write_text('{"y":' + "[" * 100_000)
    with_far_row(tmp_path / "far.xlsx")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["a" * 1_000_000])
    pq.write_table(pa.table({"x": repeated, "y": np.zeros(100_000)}), tmp_path / "text.parquet", store_schema=False)
    keys = ["path", "target", "sheet", "encoding", "valid_path", "test_path", "split_by_time", "split_by_group"]
    chain = [f"data.{key}=" + f"${{data.{other}}}" * 30 for key, other in itertools.pairwise(keys)]
    expected = {
        "line.gz": "has a line of over",
        "rows.gz": "expands to over",
        "blank.gz": "expands to over",
        "cell.gz": "field limit",
        "wide.csv": "columns, over the limit",
        "deep.jsonl": "not one JSON object",
        "far.xlsx": "row beyond 1,048,576",
        "text.parquet": "expands to over",
        "seed=" + "[" * 5000 + "]" * 5000: "brackets more than",
        " ".join(chain): "references could expand",
    }
    code = """if True:
        import sys
        from bp_pipelines import InputError
        from bp_pipelines.config.request import Request, build_space
        from tests.tables import load
        for each in sys.argv[1:]:
            try:
                build_space(Request(each.split()), sweeping=False) if "=" in each else load(each, "y")
            except InputError as error:
                print(repr(str(error)))
    """

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (90, 90))

    arguments = [each if "=" in each else tmp_path / each for each in expected]
    done = subprocess.run([sys.executable, "-c", code, *arguments], preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for refusal, part in zip(done.stdout.splitlines(), expected.values(), strict=True):
        assert part in refusal


def test_a_second_header_is_found_above_levels_as_above_numbers(save):
    rows = "".join(
        f"{5000 + 7 * n},{'Yes' if n % 3 else 'No'},{n % 4},{'town' if n % 2 else 'village'}\n" for n in range(60)
    )
    data = load(save(f"Respondent,Do you cycle?,Rank,y\n,Response,Bus,Response\n{rows}"), "y")
    assert (data.source.labels, rows_of(data)) == (["town", "village"], 60)


def with_sheet_edited(path, edit):
    """A workbook whose XML is as another program would have written it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, edit(content))
    return path


def test_a_line_end_in_a_workbooks_cell_is_no_part_of_its_label(tmp_path):
    CLEAN.assign(churn=CLEAN.churn + np.where(CLEAN.index % 3, "", "|")).to_excel(
        path := tmp_path / "t.xlsx", index=False
    )
    assert load(with_sheet_edited(path, lambda xml: xml.replace(b"|<", b"_x000D_\n<"))).source.labels == ["no", "yes"]


def test_formulas_that_all_hold_a_placeholder_of_zero_stop_the_run(tmp_path):
    def storing(*values):
        CLEAN.assign(c="=1+1").to_excel(path := tmp_path / "t.xlsx", index=False)
        each = itertools.cycle(values)
        return with_sheet_edited(
            path, lambda xml: re.sub(rb"</f><v ?/>|</f><v></v>", lambda _: b"</f><v>%d</v>" % next(each), xml)
        )

    assert "c" in load(storing(0, 2)).encoder.inputs.names
    with pytest.raises(InputError, match="column c: its formulas have no stored values"):
        load(storing(0))


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("given", ["", "tier=gold"])
def test_a_table_whose_log_says_which_files_are_current_is_refused_by_name(tmp_path, log, name, given):
    for file in ("tier=gold/old.parquet", "tier=gold/new.parquet", log):
        (path := tmp_path / "lake" / file).parent.mkdir(parents=True, exist_ok=True)
        CLEAN.to_parquet(path)
    with pytest.raises(InputError, match=name):
        load(tmp_path / "lake" / given)
