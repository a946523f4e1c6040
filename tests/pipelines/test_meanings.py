"""A column means one thing: training decides it, and no later cell, file or type changes it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines import InputError
from bp_pipelines.config.overrides import parse
from bp_pipelines.inference import columns
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.reporting.data_summary import describe
from tests.tables import least_squares_model, load, predict_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
KILOS, RENTS = RNG.uniform(1, 9.9, 60).round(2), RNG.uniform(1000, 9900, 60).round(2)
DAYS = pd.date_range("2024-01-01", periods=60, freq="5D")
NUMBER_OF = {day: day.toordinal() - datetime.date(1970, 1, 1).toordinal() for day in DAYS}


def german(number, thousands=""):
    return f"{number:{thousands}.2f}".translate(str.maketrans(",.", ".,"))


def read(cells, meaning):
    return columns.read(Cells(pa.array(cells), "x", "test", range(len(cells))), meaning).tolist()


def day_number(text):
    return pd.Timestamp(text).timestamp() / 86400


@pytest.fixture
def echo(save):
    """Makes a model whose prediction is the number that it reads in column x."""

    def make(cells, values, sep=",", **settings):
        path = save(pd.DataFrame({"x": cells, "y": values}).to_csv(index=False, sep=sep), "train.csv")
        return least_squares_model(load(path, "y", scale="standard", bins=0, task="regression", **settings))

    return make


def says(model, *cells):
    return model.predict(pd.DataFrame({"x": list(cells)})).prediction.round(4).tolist()


def meaning_of(save, cells, **settings):
    frame = pd.DataFrame({"x": cells, "other": np.arange(len(cells)) % 7 / 2, "churn": np.arange(len(cells)) % 2})
    data = load(save(frame), **settings)
    return data.source.reading.columns["x"], data.source.main.x.by_name.get("x")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20), st.sampled_from(".,"))
def test_numbers_are_read_exactly(values, mark):
    text = [repr(value).replace(".", mark) for value in values]
    assert read(text, Meaning("number", decimal=mark)) == values
    assert read([*text, "$1"], Meaning("number", decimal=mark)) == [*values, 1]


@given(st.lists(st.datetimes(min_value=pd.Timestamp("1900"), max_value=pd.Timestamp("2200")), min_size=1, max_size=5))
def test_dates_are_read_as_days_in_utc(moments):
    text = [f"{moment:%Y-%m-%dT%H:%M:%S}+05:30" for moment in moments]
    assert read(text, Meaning("date")) == pytest.approx(list(map(day_number, text)), abs=1e-9)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "train.csv"
    cells = {
        "kilos": list(map(german, KILOS)),
        "rent": [german(each, ",") for each in RENTS],
        "day": DAYS.strftime("%m/%d/%Y"),
        "code": RNG.choice(["007", "12", "1.10", "x"], 60),
        "y": list(map(german, RNG.normal(size=60))),
    }
    pd.DataFrame(cells).to_csv(path, index=False, sep=";")
    return least_squares_model(load(path, "y", bins=4, categorical=["code"]))


ROWS = st.fixed_dictionaries(
    {
        "kilos": st.decimals(1, 10, places=3),
        "rent": st.decimals(1000, 9999, places=2),
        "day": st.dates(datetime.date(2023, 1, 1), datetime.date(2025, 1, 1)),
        "code": st.sampled_from(["007", "12", "1.10"]),
    }
)
NUMBER_FORMS = st.sampled_from([Decimal, float, str, lambda number: str(number).replace(".", ",")])
FORMS = {
    "kilos": NUMBER_FORMS,
    "rent": NUMBER_FORMS | st.just(lambda number: german(number, ",")),
    "day": st.sampled_from([lambda day: day, pd.Timestamp, str, "{:%m/%d/%Y}".format, "{:%d %b %Y}".format]),
    "code": st.sampled_from([str, Decimal, float]),
}


@given(st.lists(ROWS, min_size=1, max_size=4), st.booleans(), st.data())
def test_a_rows_prediction_is_the_same_alone_beside_others_and_in_any_type(mixed, rows, with_a_gap, data):
    written = [{name: data.draw(FORMS[name])(value) for name, value in row.items()} for row in rows]
    together = mixed.predict(pd.DataFrame(written + [dict.fromkeys(FORMS, "")] * with_a_gap)).prediction
    for row, beside_others in zip(rows, together, strict=False):
        plain = row | {"kilos": float(row["kilos"]), "rent": float(row["rent"])}
        assert mixed.predict(pd.DataFrame([plain])).prediction[0] == pytest.approx(beside_others, rel=1e-12, abs=1e-12)


def test_a_mark_keeps_the_meaning_that_it_had_in_training(echo, save):
    kilos, rents = echo(list(map(german, KILOS)), KILOS, ";"), echo([german(each, ",") for each in RENTS], RENTS, ";")
    assert says(kilos, "8.125", "8,125", Decimal("8.125"), 8.125) == [8.125] * 4
    assert says(rents, "8.500", "8.500,5", "8500.25", 8.5) == [8500, 8500.5, 8500.25, 8.5]
    assert predict_file(rents, save("x\n8.500\n2.250\n"))[0] == pytest.approx([8500, 2250])


def test_a_mark_that_training_never_showed_goes_by_size_or_stops(echo):
    assert says(echo(RENTS, RENTS), "8,125") == [8125]
    with pytest.raises(InputError, match=r"row 1, column x: '8,125' may have a decimal point or comma"):
        says(echo([0, *RENTS], [0, *RENTS]), "5", "8,125")


def test_a_files_dialect_is_decided_once_for_all_of_it_and_said(echo, save, monkeypatch):
    monkeypatch.setattr("bp_pipelines.data.tables.delimited._BLOCK_BYTES", 500)
    predicted, said = predict_file(echo([0, *RENTS], [0, *RENTS]), save("x;z\n" + "8,125;a\n" * 2000 + "2,5;a\n"))
    assert predicted == pytest.approx([8.125] * 2000 + [2.5])
    assert "is read with decimal commas in x" in said


def test_a_file_that_contradicts_the_model_stops_if_a_cell_can_be_read_either_way(echo, save):
    rents, path = echo([german(each, ",") for each in RENTS], RENTS, ";"), save("x\n8500.25\n8.125\n")
    with pytest.raises(InputError, match=r"row 3, column x: '8.125' can be read in two ways(.|\n)*data.decimal"):
        predict_file(rents, path)
    assert predict_file(rents, path, decimal="point")[0] == pytest.approx([8500.25, 8.125])


def test_a_dates_order_is_trainings_unless_the_file_leaves_no_doubt(echo, save):
    model = echo(DAYS.strftime("%m/%d/%Y"), list(NUMBER_OF.values()))
    january, christmas = day_number("2024-01-08"), day_number("2024-12-25")
    assert predict_file(model, save("x\n01/08/2024\n"))[0] == pytest.approx([january])
    beside = save("x\n01/08/2024\n25/12/2024\n")
    with pytest.raises(InputError, match=r"row 2, column x: '01/08/2024' can be read in two ways(.|\n)*data.day_first"):
        predict_file(model, beside)
    assert predict_file(model, beside, day_first=True)[0] == pytest.approx([day_number("2024-08-01"), christmas])
    predicted, said = predict_file(model, save("x\n25/12/2024\n"))
    assert (predicted, "is read day first" in said) == (pytest.approx([christmas]), True)
    with pytest.raises(InputError, match="row 1, column x: '25/12/2024' is not a date with its month first"):
        says(model, "01/08/2024", "25/12/2024")


def test_two_digit_years_follow_a_stored_century(save):
    births = pd.date_range("1941-01-14", "2003-01-01", periods=80).normalize()
    meaning, days = meaning_of(save, births.strftime("%d/%m/%y"))
    assert days.tolist() == list(map(day_number, births))
    assert read(["14/03/55", "1955-03-14"], meaning) == [day_number("1955-03-14")] * 2
    assert meaning_of(save, births.strftime("%d/%m/%y"), earliest_year=1841)[1][0] == day_number("1841-01-14")


def test_a_date_that_may_have_its_year_first_stops_and_a_format_settles_it(save):
    with pytest.raises(InputError, match=r"may have its year first or last.*data.dates=\{x:%y/%m/%d\}"):
        meaning_of(save, DAYS.strftime("%y/%m/%d"))
    formats = parse("data.dates={x:%y/%m/%d}").value()
    assert meaning_of(save, DAYS.strftime("%y/%m/%d"), dates=formats)[1].tolist() == list(NUMBER_OF.values())


@pytest.mark.parametrize(
    ("cells", "override"),
    [
        (DAYS.strftime("%Y%m%d"), "x"),
        (list(map(int, DAYS.strftime("%d%m%Y"))), "{x:%d%m%Y}"),
        (DAYS.strftime("day %j of %Y"), "{x:'day %j of %Y'}"),
        ([days + 25569 for days in NUMBER_OF.values()], "[[x,excel]]"),
        ([days * 86400 for days in NUMBER_OF.values()], "{x:unix}"),
    ],
)
def test_data_dates_makes_a_column_dates(save, cells, override):
    meaning, days = meaning_of(save, cells, dates=parse(f"data.dates={override}").value())
    assert days.tolist() == list(NUMBER_OF.values())
    assert read(["2024-01-01"], meaning) == [days[0]]


@pytest.mark.parametrize("count", ["9" * 25, "1704067200000", "-99999999999"])
@pytest.mark.parametrize("counted", ["excel", "unix"])
def test_a_count_beyond_the_calendar_is_no_date(save, counted, count):
    with pytest.raises(InputError, match=f"row 61, column x: '{count}' is not a date in the format {counted}"):
        meaning_of(save, [*map(str, range(40_000, 40_059)), count], dates={"x": counted})


def test_a_duration_is_the_same_in_any_unit(tmp_path):
    waits = pd.to_timedelta(RNG.integers(200_000, size=60), "s")
    pd.DataFrame({"x": waits.as_unit("us"), "y": waits.total_seconds()}).to_parquet(tmp_path / "train.parquet")
    model, new = (
        least_squares_model(load(tmp_path / "train.parquet", "y", scale="standard")),
        pd.Timedelta(100_000, "s"),
    )
    for unit in ("s", "us", "ns"):
        pd.DataFrame({"x": [new.as_unit(unit)]}).to_parquet(tmp_path / "new.parquet")
        assert predict_file(model, tmp_path / "new.parquet")[0] == pytest.approx([100_000])
    assert says(model, new, new.to_pytimedelta(), str(new), new.isoformat(), "27:46:40") == [100_000] * 5


SOME = [str(number) for number in range(100, 160, 2)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["950", "950K", "1.2K", "3M"], [950, 950_000, 1200, 3_000_000]),
        (["49,93,498", "7,52,460.5"], [4_993_498, 752_460.5]),
        ([" $-   ", "$1,754.68", "($12.50)", "$ (3.00)"], [0, 1754.68, -12.5, -3]),
        (["₹5", "₹ 6", '="652"'], [5, 6, 652]),
        (["836,-", "€ 1.299,-", "584,50", "70-"], [836, 1299, 584.5, -70]),
        (["$265.4K", "$7M", "$1.5B"], [265_400, 7e6, 1.5e9]),
    ],
)
def test_numbers_in_any_dress(save, cells, values):
    assert meaning_of(save, cells + SOME)[1][: len(values)].tolist() == values


def test_race_times_are_minutes_beside_hours(save):
    assert meaning_of(save, ["45:30", "1:02:15", "30:00"] * 9)[1][:3].tolist() == [2730 / 3600, 3735 / 3600, 0.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{each} kg" for each in SOME] + ["5"], "'5' has no unit, and other cells are in kg"),
        ([f"{each} kg" for each in SOME] + [f"{each} lb" for each in SOME[:20]], "is not a number in kg"),
        (SOME + [f"{each} MB" for each in SOME[:9]], "has no unit, and other cells are in MB"),
        ([f"${each}" for each in SOME] + ["€5"], r"'€5' is in another currency than \$"),
    ],
)
def test_a_suffix_or_sign_that_only_some_numbers_carry_is_never_thrown_away(save, cells, expected):
    with pytest.raises(InputError, match=expected):
        meaning_of(save, cells)


def test_a_multiplier_holds_at_prediction_even_if_every_training_cell_had_one(echo):
    assert says(echo([f"{each}K" for each in KILOS], KILOS * 1000), "950", "950K", "1.2M") == [950, 950_000, 1_200_000]


LONG = [str(10**18 + each) for each in range(4)]


@pytest.mark.parametrize(
    ("cells", "distinct"),
    [(["1.1", "1.10", "2.1", "2.2"], 4), (LONG, 4), (["7", "007", "8", "9"], 4), (["1", "1.0", "2", "2.00"], 2)],
)
def test_labels_and_levels_differ_unless_they_are_plainly_the_same_numbers(save, cells, distinct):
    data = load(save(pd.DataFrame({"x": cells * 20, "churn": cells * 20})), categorical=["x"])
    assert (len(data.source.labels), data.encoder.inputs.width) == (distinct, distinct)
    assert meaning_of(save, cells * 20)[0].kind == ("category" if distinct == 4 else "number")


def test_levels_that_differ_in_case_stay_apart_and_are_pointed_out(save):
    data = load(save(pd.DataFrame({"x": ["mWh", "MWh"] * 20, "churn": ["a", "a", "b", "b"] * 10})))
    assert data.encoder.inputs.width == 2
    assert "which are kept apart" in "".join(describe(data))


def test_a_number_that_may_be_either_of_two_levels_stops(echo):
    model = echo(["1.1", "1.10", *LONG[:2]] * 15, [1, 2, 3, 4] * 15)
    assert says(model, "1.1", Decimal("1.10"), int(LONG[1])) == [1, 2, 4]
    for lossy in (1.1, float(LONG[1])):
        with pytest.raises(InputError, match="give the column as text"):
            says(model, lossy)


def test_a_column_has_one_way_of_writing_a_gap(echo):
    beside_blanks = echo(["NA", "", "EU"] * 20, [100, 0, 50] * 20)
    assert says(beside_blanks, "NA", "", None, "n/a", "EU") == [100, 0, 0, 0, 50]
    without_blanks = echo(["NA", "None", "some"] * 20, [100, 0, 50] * 20)
    assert says(without_blanks, "NA", np.nan, "None") == [100, 100, 0]


def test_na_in_a_text_target_is_a_gap_beside_yes_and_no_and_otherwise_asks(save):
    def with_labels(*labels, **settings):
        return load(save(pd.DataFrame({"x": KILOS, "churn": labels * 20})), **settings).source.labels

    assert with_labels("yes", "no", "NA") == ["no", "yes"]
    assert with_labels("None", "mild", "severe") == ["None", "mild", "severe"]
    with pytest.raises(InputError, match=r"row 4, column churn: 'NA'.* may be a class or a gap"):
        with_labels("EU", "AS", "NA")
    assert (with_labels("EU", "AS", "NA", missing=[]), with_labels("EU", "AS", "NA", missing=["NA"])) == (
        ["AS", "EU", "NA"],
        ["AS", "EU"],
    )


@pytest.mark.parametrize(
    ("name", "first", "is_kept"),
    [("Year", 1960, True), ("n", 1960, True), ("degrees", -10, True), ("day", 1, True), ("n", 1, False)],
)
def test_consecutive_numbers_are_dropped_only_if_they_count_rows(save, name, first, is_kept):
    data = load(save(pd.DataFrame({name: range(first, first + 60), "rain": KILOS, "y": RENTS})), "y")
    assert (name in data.encoder.inputs.names) is is_kept


def test_prediction_says_when_a_column_is_empty_or_far_out_of_range(save):
    model = least_squares_model(load(save(pd.DataFrame({"a": KILOS, "b": RENTS, "y": KILOS})), "y"))
    _, said = predict_file(model, save("a,b\n5,\n500,\n", "new.csv"))
    assert "b is empty in every row" in said
    assert f"in 1 row, a is far outside its training range of {KILOS.min():g} to {KILOS.max():g}, such as 500" in said
    with pytest.warns(UserWarning, match="a is far outside"):
        model.predict(pd.DataFrame({"a": [500], "b": [2000]}))
    assert not predict_file(model, save("a,b\n5,2000\n10,\n", "new.csv"))[1]


def test_prediction_says_when_many_rows_are_a_little_out_of_range(save):
    model = least_squares_model(load(save(pd.DataFrame({"a": KILOS, "y": RENTS})), "y"))
    said = [predict_file(model, save("a\n" + "10.5\n" * count + "5\n" * 90, "new.csv"))[1] for count in (4, 30)]
    assert not said[0] and "in 30 rows, a is outside its training range" in said[1]


@pytest.mark.parametrize(
    ("name", "is_shuffled", "is_kept"),
    [("dose", True, True), ("instant", False, False), ("", True, False), ("index", True, False), ("id", True, False)],
)
def test_shuffled_consecutive_numbers_are_an_input_unless_their_name_says_otherwise(save, name, is_shuffled, is_kept):
    numbers = np.random.default_rng(0).permutation(60) if is_shuffled else np.arange(60)
    data = load(save(pd.DataFrame({name: numbers, "rain": KILOS, "y": RENTS})), "y")
    assert len(data.encoder.inputs.names) == 1 + is_kept


def test_times_are_never_read_on_another_clock_than_trainings(echo):
    times = pd.date_range("2024-03-01", periods=60, freq="7h")
    hours = np.arange(60) * 7.0
    zoned, naive = (echo(each, hours) for each in (times.tz_localize("-05:00"), times))
    same_time = "2024-03-02 00:00", "2024-03-02T05:00Z", pd.Timestamp("2024-03-02"), "2024-03-02"
    assert says(zoned, *same_time) == [24] * 4
    with pytest.raises(InputError, match="names its time zone, unlike training's times"):
        says(naive, "2024-03-02T05:00Z")
    with_summer_time = echo(times.tz_localize("UTC").tz_convert("America/Chicago"), hours)
    with pytest.raises(InputError, match="has no time zone"):
        says(with_summer_time, "2024-03-02 00:00")


def test_any_kind_of_space_in_a_level_is_a_space(echo):
    model = echo(["New York", "New\u00a0York", "Lima"] * 20, [1, 1, 5] * 20)
    assert (model.inputs.width, says(model, "New\u202fYork", "Li\u200bma")) == (2, [1, 5])


def test_numbers_with_words_that_recur_as_levels_are_a_category(save):
    terms = [f"{year}{term}" for year in range(2005, 2024) for term in ("FALL", "SPRING")]
    assert meaning_of(save, terms * 4)[0].kind == "category"
