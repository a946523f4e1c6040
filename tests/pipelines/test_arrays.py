import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from bp_pipelines import InputError
from bp_pipelines.config.schema import Data
from bp_pipelines.data import arrays, split
from bp_pipelines.data.loader import Loader


def load(path, **settings):
    return Loader().prepare(Data(name="file", path=str(path), **{"scale_target": True} | settings), "float64")


@given(sizes=st.lists(st.integers(1, 80), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_a_split_is_a_stratified_partition_in_file_order(sizes, seed):
    strata = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    train, valid, test = split.stratified(strata, 0.2, 0.1, seed)
    assert sorted([*train, *valid, *test]) == list(range(len(strata)))
    assert all((np.diff(part) > 0).all() for part in (train, valid, test))
    assert set(strata[train]) == set(strata)
    np.testing.assert_allclose(np.bincount(strata[valid], minlength=len(sizes)), 0.2 * np.array(sizes), atol=3)


def test_the_digits_are_scikit_learns():
    x, y = load_digits(return_X_y=True)
    assert (arrays.digits().x == x).all()
    assert (arrays.digits().y == y).all()


def test_scaling_is_fitted_on_training_rows_alone(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", x=np.c_[rng.normal(5, 3, 100), np.full(100, 0.1)], y=rng.normal(9, 2, (100, 2)))
    prepared = load(tmp_path / "a.npz", scale="standard")
    data, y = prepared.dataset(), prepared.encoder.target.encode(prepared.targets("train"))
    np.testing.assert_allclose([data.train.x.mean(axis=0), y.mean(axis=0)], 0, atol=1e-12)
    np.testing.assert_allclose([data.train.x.std(axis=0), y.std(axis=0)], [[1, 0], [1, 1]], atol=1e-12)
    assert abs(data.valid.x[:, 0].mean()) > 1e-3


def test_a_folder_of_idx_files_brings_its_own_test_rows(tmp_path):
    for part, rows, pack, suffix in (("train", 20, gzip.compress, ".gz"), ("t10k", 6, bytes, "")):
        for name, array in (
            ("images-idx3", np.arange(rows * 6).reshape(rows, 2, 3)),
            ("labels-idx1", np.arange(rows) % 2),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte{suffix}").write_bytes(pack(header + array.astype("u1").tobytes()))
    data = load(tmp_path, scale="none")
    assert [len(data.rows(part)) for part in ("train", "valid", "test")] == [17, 3, 6]
    assert data.rows("test").x[1].tolist() == [6, 7, 8, 9, 10, 11]
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03 cut short")
    with pytest.raises(InputError, match="not a whole IDX file"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"X": [[1]], "y": [1]}, "no array named x, only X, y"),
        ({"x": [[1], [2]], "y": [1]}, "one row of y for each row of x"),
        ({"x": [[1], [np.nan]], "y": [0, 1]}, r"x\[1, 0\] .* is not finite"),
        ({"x": np.array([{}]), "y": [0]}, "allow_pickle"),
    ],
)
def test_a_bad_npz_is_explained(tmp_path, content, expected):
    np.savez(tmp_path / "a.npz", **content)
    with pytest.raises(InputError, match=expected):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(("largest", "scale"), [(1, "shared"), (1e6, "guarded")])
def test_a_column_that_is_nearly_always_zero_is_not_blown_up(tmp_path, largest, scale):
    x = np.random.default_rng(0).random((2000, 6)) * [1, 1, 1, 1, 1, largest]
    x[:, 0] *= np.arange(2000) % 100 == 0
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(2000) % 2)
    data = load(tmp_path / "a.npz")
    assert data.config.scale == scale
    assert np.abs(data.rows("train").x).max() < 4
    assert data.rows("train").x[:, 1:].std(axis=0).min() > 0.9
