"""Files as people save them give the clean file's arrays, or an error that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines import InputError
from bp_pipelines.data.split import PARTS
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.intervals import Intervals
from bp_pipelines.reporting.data_summary import describe
from bp_pipelines.serial import from_json, to_json
from tests.compact import expanded
from tests.tables import arrays, customers, load, read_text

CLEAN = customers()
TEXT = CLEAN.to_csv(index=False)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clean") / "table.csv").write_text(TEXT, "utf-8")
    return arrays(load(path))


def with_cell(column, value, row=5):
    changed = CLEAN.astype({column: object})
    changed.loc[row, column] = value
    return changed


FORMS = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "a BOM and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "UTF-16": TEXT.encode("utf-16"),
    "Windows-1252": TEXT.encode("cp1252"),
    "GB18030": TEXT.replace("Zürich", "北京").replace("city", "城市").encode("gb18030"),
    "padded cells": TEXT.replace(",", " ,  "),
    "title rows": "Churn report,,,,,,,\nexported today\n\n" + TEXT,
    "two header rows": "A,B,C,D,E,F,G,H\n" + TEXT,
    "empty rows and columns": "".join(f",{line},,\n" for line in TEXT.splitlines()) + ",,,,,,,,,,\n\n",
    "a row of totals": TEXT + "Total,,1,2,3,,,\n",
    "pandas' index": CLEAN.to_csv(),
    "words for missing": CLEAN.to_csv(index=False, na_rep="N/A"),
    "day first": CLEAN.to_csv(index=False, date_format="%d/%m/%Y"),
    "month names": CLEAN.to_csv(index=False, date_format="%b %d, %Y"),
    "money": CLEAN.assign(income=CLEAN.income.map("${:,.2f}".format)),
    "typeset minus signs": CLEAN.assign(balance=CLEAN.balance.astype(str).str.replace("-", "\u2212")),
    "symbols alone in UTF-8": TEXT.replace("Zürich", "Zurich").replace(",-", ",\u2212"),
    "percentages": CLEAN.assign(visits=CLEAN.visits.map("{}00%".format)),
    "a header that starts like a comment": "# " + TEXT,
    "text of several lines": CLEAN.assign(note="Hi\n" + "red, " * 9),
    "units": CLEAN.assign(income=CLEAN.income.map("{} kg".format)),
    "yes and no": CLEAN.assign(active=CLEAN.active.map({True: "Yes", False: "no"})),
    "a filtered index": CLEAN.set_axis(CLEAN.index * 3).to_csv(),
    "R's row names": TEXT.partition("\n")[0] + "\n" + CLEAN.to_csv(header=False),
    "a row of units": TEXT.replace("\n", "\n,,[EUR],[EUR],,,,\n", 1),
    "a row of descriptions": TEXT.replace("\n", "\nWho,Since,Gross pay,Owed,Calls,Where,Still here,Left\n", 1),
    "a footnote": TEXT + "\nSource: our own books, as audited\nAll figures are made up\n",
    "a padded footnote": TEXT + "Source: our own books,,,,,,,\n",
    "two files joined": TEXT.replace("\nC0200", "\n" + TEXT.partition("\n")[0] + "\nC0200"),
    "unlabelled totals": TEXT + f",,{CLEAN.income.sum():.2f},,{CLEAN.visits.sum()},,,no\n",
    "a space before each quote": CLEAN.to_csv(index=False, quoting=1).replace('","', '", "'),
    "carriage returns alone": TEXT.replace("\n", "\r"),
    "two-digit years": CLEAN.to_csv(index=False, date_format="%d/%m/%y"),
    "SAS dates": CLEAN.to_csv(index=False, date_format="%d%b%Y:%H:%M:%S"),
    "weekday names": CLEAN.to_csv(index=False, date_format="%A, %B %d, %Y"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_files_arrays(form, save, clean):
    assert arrays(load(save(FORMS[form]))) == clean


def test_a_file_without_a_header_does_too(save, clean):
    assert arrays(load(save("| a junk line\n" + CLEAN.to_csv(index=False, header=False)), target="8")) == clean


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (TEXT + "C9,2021-01-01,5\n", "row 402, column 4: the row has 3 cells"),
        (with_cell("income", "twelve"), "row 7, column income: 'twelve' is not a number"),
        ("a;churn\n1,5;x\n2,5;y\n3.25;x\n", "row 4, column a: '3.25' is not a number"),
        (with_cell("income", "inf"), "row 7, column income: 'inf' is infinite"),
        (with_cell("joined", "soon"), "row 7, column joined: 'soon' is not a date"),
        (TEXT.replace(",yes\n", ',"yes\n', 1), "a quote opens here"),
        (TEXT.replace(",Lima,", ',"Lima,', 1).replace(",New York,", ',New York",', 9), "a quote opens here"),
        ("a\tchurn\n1.200\tx\n950\ty\n", "data.decimal"),
        (
            CLEAN.assign(churn=CLEAN.income.astype(str).mask(CLEAN.index % 7 == 0, "<" + CLEAN.visits.astype(str))),
            "is not a number",
        ),
        (with_cell("churn", "Yes."), r"both 'Yes.' and 'yes'(.|\n)*data.rename_labels"),
        (CLEAN.assign(joined="01/02/2021"), "data.day_first"),
        ("a;churn\n1,234;x\n2,500;y\n", "data.decimal"),
        (CLEAN.assign(churn=np.where(CLEAN.index % 9, CLEAN.income / 1e4, -200)), r"data.missing=\[-200\]"),
        (TEXT.replace("churn", "churned"), "did you mean churned"),
        (TEXT.replace("visits", "city"), "two columns named city"),
        (CLEAN.assign(churn="no"), "only one class"),
        (CLEAN[["customer id", "churn"]], "no column is left"),
        (TEXT.partition("\n")[0], "no rows"),
        ("", "is empty"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 60 else "",
)
def test_what_is_wrong_or_ambiguous_is_named(content, expected, save):
    with pytest.raises(InputError, match=expected):
        load(save(content))


def test_the_options_that_errors_name_settle_them(save):
    assert load(save("a;churn\n1,234;x\n2,500;y\n"), decimal="comma", scale="none").rows("train").x.tolist() == [
        [1.234],
        [2.5],
    ]
    assert load(save(with_cell("churn", "Yes.")), rename_labels=[["Yes.", "yes"]]).source.labels == ["no", "yes"]
    assert arrays(load(save(with_cell("income", "-9.0")), missing=["-9"])) == arrays(
        load(save(with_cell("income", "")))
    )


CELLS = st.text(',;"\n\tab1.- ', max_size=6)


@given(st.lists(CELLS, min_size=6, max_size=6), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_any_cells_that_a_csv_writer_quotes_come_back_as_they_were(tmp_path_factory, cells, delimiter, line_end):
    text = ["plain"] * 40 + [f"<{cell}>" for cell in cells] + ["plain"] * 40  # so that Arrow has its turn at them
    written = pd.DataFrame({"n": range(86), "text": text, "churn": list("xy") * 43})
    path = tmp_path_factory.mktemp("any") / "any.csv"
    written.to_csv(path, index=False, sep=delimiter, lineterminator=line_end)
    assert read_text(path, ["churn"]) == written.astype(str).to_dict("list")


@given(st.text(',;"\n\tab1.- ', max_size=30))
def test_any_text_below_good_rows_is_read_with_them_or_refused_by_its_row(tmp_path_factory, junk):
    (path := tmp_path_factory.mktemp("any") / "any.csv").write_text("a,churn\n" + "1.5,x\n2.5,y\n" * 20 + junk)
    try:
        data = load(path, valid_fraction=0, test_fraction=0, scale="none", task="classification")
    except InputError as error:
        assert junk.strip(), "the good rows alone were refused"
        assert int(re.search(r"row (\d+)", str(error))[1]) > 41
    else:
        assert data.rows("train").x[:40, 0].tolist() == [1.5, 2.5] * 20


def test_roles_are_printed_with_reasons_and_can_be_overridden(save):
    extra = {
        "row": CLEAN.index + 1,
        "same": 7,
        "blank": "",
        "note": [f"call back in {n} days or so" for n in CLEAN.index],
    }
    path = save(CLEAN.assign(**extra, children=["0", "1", "2", "3+"] * 100, opens=["08:30", "17:00"] * 200))
    said = "\n".join(describe(load(path)))
    for line in (
        "customer id (identifier, such as 'C0000'; data.categorical keeps it",
        "row (row counter, such as '1'; data.numeric keeps it)",
        "same (constant in the training rows, such as '7'), blank (empty)",
        "text      note (",
        "date      joined",
        "income, balance (gaps), visits",
        "city (3), children (4)",
        "boolean   active",
        "time      opens",
    ):
        assert line in said
    kinds = {
        c.name: c.meaning.kind
        for c in load(path, categorical=["visits"], numeric=["row"], ignore=["city"]).encoder.inputs.columns
    }
    assert (kinds["visits"], kinds["row"], "city" in kinds) == ("category", "number", False)


def test_leaks_and_duplicates_are_pointed_out(save):
    assert "almost exactly" not in "".join(describe(load(save(CLEAN))))
    assert "almost exactly off refund" in "".join(describe(load(save(CLEAN.assign(refund=CLEAN.churn + "!")))))
    summed = CLEAN.assign(churn=CLEAN.income / 1e4 + CLEAN.visits)
    assert "almost exactly off income, visits" in "".join(describe(load(save(summed))))
    assert "9 of the 9 test rows in t.csv duplicate" in "".join(
        describe(load(save(CLEAN), valid_fraction=0, test_path=str(save(CLEAN[:9], "t.csv"))))
    )


def test_labels_stay_as_written_and_rows_without_one_are_counted(save):
    labels = ["NA", "None", "some", "007", ""] * 79 + ["alone"] + ["some"] * 4
    data = load(save(CLEAN.assign(churn=labels)))
    assert data.source.labels == ["007", "NA", "None", "alone", "some"]
    assert data.source.main.notes == ["left out 79 rows of table.csv with no churn"]
    assert 4 in data.rows("train").y


def test_a_label_that_training_never_saw_shows_both_spellings(save):
    with pytest.raises(InputError, match=r"'no\.'.* it has 'no', 'yes'(.|\n)*\[no\.,no\]"):
        load(save(CLEAN), test_path=str(save(CLEAN.assign(churn="no."), "测试.csv")))


def test_the_encoding_is_fitted_on_training_rows_alone_and_survives_json(save):
    other = CLEAN.assign(income=1e9, city="Oslo")
    data, changed = (load(save(CLEAN), test_path=str(save(test, "t.csv"))) for test in (CLEAN, other))
    assert data.encoder == changed.encoder == from_json(Encoder, to_json(data.encoder))
    assert np.abs(expanded(changed.rows("test").x)).max() < 3.2


def test_ramps_follow_their_formula_and_are_centred(save):
    data = load(save(CLEAN[["income", "churn"]]), bins=5)
    (feature,), x = data.encoder.inputs.columns[0].features, data.sample("train", 999).x.by_name["income"][:, None]
    low, high = np.array(feature.edges[:-1]), np.array(feature.edges[1:])
    ramps = np.clip((x - low) / (high - low), 0, 1)
    np.testing.assert_allclose(expanded(data.rows("train").x)[:, 1:], ramps - ramps.mean(axis=0), atol=1e-12)
    assert expanded(data.rows("train").x)[:, 0].std() == pytest.approx(1, abs=0.03)


def numbers(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(4)
    return pd.DataFrame(values).add_prefix("x").assign(churn=np.arange(rows) % 2)


def test_a_long_table_gets_its_full_bins_in_two_cells_for_each_number(save):
    inputs = load(save(numbers(12_000, 50)), task="regression").encoder.inputs
    assert (inputs.width, inputs.expansion.cells) == (50 * 129, 100)


def test_classes_get_coarser_bins(save):
    assert [load(save(numbers(rows, 2))).config.bins for rows in (2000, 12_000)] == [32, 8400 // 128]


def test_a_short_wide_table_gets_fewer_bins_unless_they_are_asked_for(save):
    path = save(numbers(1000, 300))
    assert load(path).encoder.inputs.width == 300 + 300 * (2048 // 300)
    assert load(path, bins=128).encoder.inputs.width == 300 * 129
    assert load(path, bins=500).config.bins == 65_536 // 300


@pytest.mark.parametrize("bins", [0, 3, 9])
def test_compact_rows_stand_for_the_dense_ones(save, bins):
    path = save(CLEAN.assign(town=[f"town {n % 30}" for n in CLEAN.index]))
    compact, dense = (load(path, bins=bins, lookup=lookup).rows("test").x for lookup in (True, False))
    assert compact.cells.shape[1] < dense.shape[1]
    np.testing.assert_array_equal(expanded(compact), dense)


@given(st.lists(st.lists(st.integers(-40, 40), min_size=2, unique=True).map(sorted), min_size=1, max_size=4))
def test_intervals_are_those_that_searchsorted_finds(edges):
    values, intervals = np.arange(-45, 45, 0.5), Intervals(edges)
    places, along = intervals.locate(np.tile(values, (len(edges), 1)))
    for each, found, shares in zip(edges, places - intervals.starts, along, strict=True):
        assert found.tolist() == np.clip(np.searchsorted(each, values, "right") - 1, 0, len(each) - 2).tolist()
        np.testing.assert_allclose(found + shares, np.interp(values, each, range(len(each))), atol=1e-12)


def test_size_and_levels_are_limited(save):
    with pytest.raises(InputError, match=r"400 rows of 2,042 numbers take 0.01 GB, over the limit of 0.001 GB"):
        load(save(numbers(400, 40)), bins=50, lookup=False, max_gigabytes=0.001)
    towns = CLEAN.assign(town=[f"town {n % 30}" for n in CLEAN.index])[["town", "churn"]]
    assert load(save(towns), max_categories=5).encoder.inputs.width == 6


def test_splits_by_time_and_by_group(save):
    data = load(save(CLEAN), split_by_time="joined")
    train, valid, test = (data.sample(name, 999).x.by_name["joined"] for name in PARTS)
    assert train.max() < valid.min() < valid.max() < test.min()
    grouped = load(save(CLEAN.assign(family=CLEAN.index // 8, copy=CLEAN.index // 8)), split_by_group="family")
    families = [set(grouped.sample(part, 999).x.by_name["copy"]) for part in PARTS]
    assert sum(map(len, families)) == len(set.union(*families)) == 50
    assert "family" not in grouped.encoder.inputs.names


def test_first_rows_with_gaps_are_not_taken_for_titles_when_there_is_no_header(save):
    data = load(save("1,0.5,,\n" + "1,0.1,0.2,0.3\n0,0.3,0.2,0.1\n" * 5), target="1", valid_fraction=0, test_fraction=0)
    assert data.count("train") == 11


def test_a_target_with_a_unit_is_a_number(save):
    data = load(save(CLEAN.assign(churn=(CLEAN.index % 60).map("{} kg".format))))
    assert (data.source.labels, data.targets("train").max()) == ([], 59)


def test_a_column_with_thousands_of_levels_is_learnt(project, save):
    rng = np.random.default_rng(0)
    shops, effects = rng.integers(2000, size=14_000), rng.normal(size=2000)
    path = save(pd.DataFrame({"shop": [f"shop {n}" for n in shops], "y": effects[shops] + rng.normal(0, 0.1, 14_000)}))
    run = project.untracked("run", f"data.path={path}", "data.target=y", "model.hidden=[32]")
    assert run["metrics"]["test_r2"] > 0.8


@pytest.mark.parametrize("column", ["balance", "income"])
def test_numbers_too_large_to_compute_with_are_named_and_tiny_ones_are_taken(save, column):
    huge = CLEAN.assign(**{column: CLEAN[column].mask(CLEAN.index == 3, 1.7976931348623157e308)})
    with pytest.raises(InputError, match="too large to compute with"):
        load(save(huge), "income")
    assert list(describe(load(save(CLEAN.assign(**{column: CLEAN[column] * 1e-300})), "income")))
