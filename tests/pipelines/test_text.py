"""Text and large categories as inputs: their terms, what is stored of them, and every place where a column is used."""

import hashlib
import re
import unicodedata
from collections import Counter

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import bp_pipelines
from bp_pipelines import BPClassifier, InputError
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables import vocabulary
from bp_pipelines.data.tables.layout import find_layout
from bp_pipelines.data.tables.open_file import open_file
from bp_pipelines.inference import terms
from bp_pipelines.inference.columns import Levels
from bp_pipelines.reporting.data_summary import describe
from tests.pipelines.test_privacy import leaks
from tests.project import outcome
from tests.simulation import trained
from tests.tables import arrays, load, predict_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = ("train.epochs=25", "model.hidden=[16]", "data.folds=2")
FILLERS = [first + second for first in ("ba", "ko", "mi", "su", "te", "lo") for second in ("ran", "dil", "pon", "wex")]


def reviews(rows=400, seed=0, words=("superb", "dreadful"), fillers=FILLERS, between=" "):
    """One word of each says whether it is good. No two are the same."""
    rng = np.random.default_rng(seed)
    is_bad = rng.integers(2, size=rows)
    texts = [between.join(rng.permutation([words[bad], *rng.choice(fillers, 6)])) for bad in is_bad]
    return pd.DataFrame({"review": texts, "a": rng.normal(size=rows).round(2), "y": np.array(["good", "bad"])[is_bad]})


def kinds(data):
    return {
        name: meaning.kind + " with words" * meaning.has_words for name, meaning in data.source.reading.columns.items()
    }


def as_levels(texts):
    codes, names = pd.factorize(np.array(texts, object))
    return Levels(codes, list(names))


def test_terms_are_words_pairs_and_runs_of_letters():
    assert terms.terms_of("Don't  STOP!", True) == [
        *("dont", "stop", "!", "dont stop", "stop !"),
        *("~<do", "~don", "~ont", "~nt>", "~<don", "~dont", "~ont>"),
        *("~<st", "~sto", "~top", "~op>", "~<sto", "~stop", "~top>"),
    ]
    assert terms.words_of("ＳＴＲＡßE Cafe\u0301, 很好👍") == ["strasse", "café", "很", "好", "👍"]


def test_every_character_is_read_as_it_was_when_models_were_stored():
    """Python's own tables of Unicode change from one version to the next."""
    characters = (chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000)
    read = "|".join(" ".join(terms.words_of(f"a{each}b")) for each in characters)
    assert hashlib.sha256(read.encode()).hexdigest()[:16] == "6bfd2c5c5a3a62d3"


@given(st.text(max_size=60))
def test_any_text_has_terms_and_both_ways_of_composing_it_have_the_same(text):
    found = terms.terms_of(text, True)
    assert found and all(found)
    assert terms.terms_of(unicodedata.ucd_3_2_0.normalize("NFD", text), True) == found


@given(st.lists(st.lists(st.sampled_from(FILLERS[:5]), min_size=1, max_size=8).map(" ".join), min_size=8, max_size=30))
def test_a_bag_is_scikit_learns_sublinear_tf_idf_of_the_terms_that_three_rows_have(texts):
    rows_with = Counter(term for text in texts for term in set(terms.terms_of(text, True)))
    words = vocabulary.fit_words(column := as_levels(texts), 10_000)
    assert set(words.terms if words else ()) == {term for term, rows in rows_with.items() if 3 <= rows < len(texts)}
    if words:
        how = {"vocabulary": words.terms, "sublinear_tf": True, "smooth_idf": False}
        expected = TfidfVectorizer(analyzer=lambda text: terms.terms_of(text, True), **how).fit_transform(texts)
        bags, found = words.of_names(column)[column.codes], np.zeros(expected.shape)
        found[bags.rows(), bags.words] = bags.values
        np.testing.assert_allclose(found, expected.toarray(), atol=1e-3)


@pytest.mark.parametrize(
    "private",
    [
        "zork@quux.example",
        "https://quux.example/zork?id=1",
        "www.zork.example",
        "77 Zork Quux Street",
        "Zorkstraße 77",
        "10.77.0.1",
        "DE77 3704 0044 0532 0130 00",
        "4177-1111-1111-1111",
        "(775) 010-9999",
        "AC77031",
        "415\u2013775\u20130199",
        "NL77 ZORK 0417 1643 00",
        "Zorker Straße 77",
        "Zorkgracht 77",
        "77 Zork Close",
        "77 W 34th Zork Quux Jr Blvd",
        "quux.com/zork",
        "fe77::abcd:ef77:beef",
        "PO Box 7731",
        "\u0667\u0667\u0660\u0663\u0661",
    ],
)
def test_an_address_or_an_account_number_gives_no_term(private):
    found = terms.terms_of(f"Please write to {private} soon", True)
    assert {"please", "soon"} <= set(found)
    assert not re.search("zor|ork|quu|77|\u0667", " ".join(found))


def test_text_identifiers_and_large_categories_are_told_apart_and_a_key_settles_a_doubt(save):
    rng, numbers = np.random.default_rng(0), np.arange(600)
    rows = reviews(600).assign(
        job=[f"{FILLERS[each % 24]} {FILLERS[each // 24]}" for each in rng.integers(150, size=600)],
        shop=[f"s{each}" for each in rng.integers(150, size=600)],
        size=rng.choice(["very small", "very large"], 600),
        key=[hashlib.sha256(bytes(each)).hexdigest()[:12] + "x" for each in numbers],
        card=[f"GB{each:02} 6016 {each:04} 1331" for each in numbers],
        plate=[f"AB{each % 90 + 10} X{chr(65 + each % 26)}{chr(65 + each // 26)}" for each in numbers],
        slug=["-".join(rng.choice(FILLERS, 4)) for _ in numbers],
    )
    assert kinds(data := load(save(rows), "y")) == {
        "review": "text",
        "a": "number",
        "job": "category with words",
        "shop": "category",
        "size": "category",
        **dict.fromkeys(["key", "card", "plate", "slug"], "dropped"),
    }
    assert "the words of review, job that 3 or more rows have are stored" in "".join(describe(data))
    settled = kinds(load(save(rows), "y", text=["slug"], categorical=["job"]))
    assert (settled["slug"], settled["job"]) == ("text", "category")


@pytest.mark.parametrize(
    "language",
    [
        {"words": ("很好", "糟糕"), "fillers": list("这个产品我们昨天收到了包装和颜色价格"), "between": ""},
        {"words": ("ดีมาก", "แย่จริง"), "fillers": ["สินค้า", "ราคา", "วันนี้", "กล่อง", "ร้าน", "ส่ง"], "between": ""},
        {"words": ("отлично", "ужасно"), "fillers": ["товар", "цена", "вчера", "ящик", "цвет", "это"]},
    ],
    ids=["Chinese", "Thai", "Russian"],
)
def test_text_alone_is_learnt_in_other_scripts(tmp_path, save, language):
    _, model = trained(tmp_path, *SHORT, data=str(save(reviews(**language).drop(columns="a"))), target="y")
    new = reviews(100, 1, **language)
    assert (model.predict(new).prediction == new.y).mean() > 0.95


def test_text_works_wherever_a_column_does_and_nothing_private_is_stored(project, save, monkeypatch):
    rows, new = reviews(), reviews(60, 1)
    rows.loc[:1, "review"] += " Hiddencell"
    rows.loc[2:200, "review"] += " from hiddencell@mail.example, account 7351-9000"
    run = bp_pipelines.train(SHORT, data=rows, target="y", quiet=True)
    new.loc[:1, "review"] = ["", "wholly unknown"]
    predicted = bp_pipelines.load_model(run).predict(new)
    assert (predicted.prediction == new.y)[2:].all()
    assert predict_file(bp_pipelines.load_model(run), save(new)) == (predicted.prediction.tolist(), "")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    served = mlflow.pyfunc.load_model(run.model_uri)
    pd.testing.assert_frame_equal(served.predict(pd.read_csv(save(new))), predicted)
    assert len(served.predict(served.input_example)) == len(served.input_example)

    review, number = bp_pipelines.explain(run.run_id).columns
    assert (review.name, number.name) == ("review", "a") and review.importance > 20 * abs(number.importance)
    assert bp_pipelines.evaluate(run.run_id, pd.concat([rows[:5], new])).learnt_rows > 0
    later = [f"model.init_from={run.run_id}", "train.epochs=1", "optimizer.lr=1e-5"]
    assert bp_pipelines.train(later, data=reviews(200, 2), quiet=True).metrics["test_accuracy"] == 1
    assert bp_pipelines.reproduce(run.run_id, quiet=True).identical
    assert leaks(project, re.compile(rb"(?i)hiddencell|~ddenc|~denc|7351-?9|mail\.example")) == []


def test_levels_that_look_private_are_used_but_stored_as_hashes(project):
    def made(seed):
        who = np.random.default_rng(seed).integers(12, size=300)
        cells = {"mail": "hiddencell{}@mail.example", "home": "{} Hiddencell Road, Leeds", "account": "007351900{}"}
        return pd.DataFrame({name: list(map(cell.format, who)) for name, cell in cells.items()} | {"y": who / 7})

    run = bp_pipelines.train(
        SHORT, "data.categorical=account", "optimizer.lr=0.03", data=made(0), target="y", quiet=True
    )
    model, new = bp_pipelines.load_model(run), made(1)
    np.testing.assert_allclose(predicted := model.predict(new).prediction, new.y, atol=0.25)
    for kind in (int, float):  # as pandas reads them, without their zeros
        assert model.predict(new.astype({"account": kind})).prediction.equals(predicted)
    assert leaks(project, re.compile(rb"(?i)hiddencell|7351900")) == []


def test_a_column_cannot_be_both_text_and_a_category(save):
    with pytest.raises(InputError, match=r"data\.categorical and data\.text both name review"):
        load(save(reviews()), "y", text=["review"], categorical=["review"])


def test_an_estimator_takes_text():
    rows, new = reviews(between="-"), reviews(60, 1, between="-")
    model = BPClassifier(epochs=12, hidden=[16], folds=2, text=[0]).fit(rows[["review", "a"]], rows.y)
    assert model.score(new[["review", "a"]], new.y) == 1


def test_text_has_the_same_bits_on_several_workers(project, ray_cluster):
    reviews().to_csv("rows.csv", index=False)
    run = ["data.path=rows.csv", "data.target=y", "data.folds=1", "train.epochs=2", "train.shards=4"]
    alone, shared = project.untracked("run", *run), project.untracked("run", *run, "cluster.workers=3", env=ray_cluster)
    assert (outcome(shared), len(shared["hosts"])) == (outcome(alone), 3)


def test_tens_of_thousands_of_levels_are_all_used(tmp_path, save):
    rng = np.random.default_rng(0)
    effects, levels = rng.normal(size=20_000), rng.integers(20_000, size=120_000)
    rows = pd.DataFrame({"item": [f"i{each}" for each in levels], "y": effects[levels].round(3)})
    result, _ = trained(
        tmp_path, "data.folds=1", "train.epochs=8", "model.hidden=[8]", data=str(save(rows)), target="y"
    )
    assert result.metrics["test_r2"] > 0.8


def test_the_summary_says_how_many_rows_have_a_rare_level(save):
    rows = pd.DataFrame({"item": [f"i{each % 200}" for each in range(1000)], "y": np.arange(1000) / 7})
    assert re.search(
        r"item \(50 \+ rare in \d\d% of the rows\)", "".join(describe(load(save(rows), "y", max_categories=50)))
    )


def test_long_cells_of_columns_that_are_no_inputs_are_not_held_and_change_nothing(save):
    rows = reviews().drop(columns="review")
    keys = [hashlib.sha512(bytes(each)).hexdigest() for each in range(400)]
    with_long = rows.assign(comment=reviews().review * 20, key=keys)
    path = save(with_long, "long.csv")
    layout = find_layout(path, Data(), ["y"], True)
    file = open_file(path, Data(), layout, list(with_long), unused={"comment"}, may_drop={"key", "a"})
    assert file.identifiers == ["key"]
    assert max(file.cells[name].values.nbytes for name in ("comment", "key")) < 50 * 400
    assert arrays(load(path, "y", ignore=["comment"])) == arrays(load(save(rows), "y"))


def test_long_cells_that_only_repeat_further_down_are_a_category_after_all(save):
    links = [f"shop/items/{'x' * 30}/{each:04}/{'y' * 30}" for each in range(1200)]
    data = load(save(pd.DataFrame({"link": links * 4, "y": np.arange(4800) / 7})), "y")
    assert set(data.encoder.inputs.columns[0].category.levels) <= set(links)
