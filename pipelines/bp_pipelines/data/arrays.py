"""Sources that are arrays already: the built-in sets, .npz files and folders of IDX files."""

import zipfile
import zlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.data.opening import check_archive, opened
from bp_pipelines.errors import InputError

FASHION_FOLDERS = (Path("data/fashion-mnist"), Path("/usr/share/datasets/fashion-mnist"))


@dataclass(frozen=True)
class Arrays:
    x: HostArray
    y: HostArray


def xor() -> Arrays:
    return Arrays(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0]))


def digits_file() -> Path:
    """scikit-learn's own copy. Reading it directly saves the second that importing the library takes."""
    package = find_spec("sklearn")
    assert package and package.origin
    return Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"


def digits() -> Arrays:
    table = np.loadtxt(digits_file(), np.int64, delimiter=",")
    return Arrays(table[:, :-1], table[:, -1])


def fashion_folder(given: str | None) -> Path:
    candidates = [Path(given)] if given else FASHION_FOLDERS
    for folder in candidates:
        if folder.is_dir():
            return folder.absolute()
    raise InputError(
        f"Fashion-MNIST is not in {' or '.join(map(str, candidates))}.\nPut the four IDX files from "
        "https://github.com/zalandoresearch/fashion-mnist there, or run: apt-get install dataset-fashion-mnist"
    )


def idx_files(folder: Path) -> dict[str, Path]:
    """Keyed train_images, train_labels, t10k_images and t10k_labels. The last two may both be absent."""
    found: dict[str, Path] = {}
    for part in ("train", "t10k"):
        pair = {
            kind: [p for p in folder.glob(f"{part}-{kind}[-.]idx*") if p.is_file()] for kind in ("images", "labels")
        }
        if not all(pair.values()) and (part == "train" or any(pair.values())):
            raise InputError(f"{folder} needs {part}-images-idx3-ubyte and {part}-labels-idx1-ubyte, gzipped or not")
        found |= {f"{part}_{kind}": min(paths) for kind, paths in pair.items() if paths}
    return found


def _read_idx(path: Path) -> HostArray:
    try:
        with opened(path) as (file, _, _):
            content = file.read()
        if content[:3] != b"\0\0\x08":
            raise ValueError("its header is not that of unsigned bytes")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file: {error}") from None


def read_idx(images: Path, labels: Path) -> Arrays:
    return _checked(_read_idx(images), _read_idx(labels), images.parent)


def read_npz_array(path: Path, name: str) -> HostArray:
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, path.name)
            names = [entry.removesuffix(".npy") for entry in archive.namelist()]
        if name not in names:
            raise ValueError(f"it has no array named {name}, only {', '.join(names)}")
        with np.load(path, allow_pickle=False) as arrays:
            array: HostArray = arrays[name]
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if array.dtype.kind not in ("biuf" if name == "x" else "biufUS") or not array.ndim or not array.size:
        raise InputError(f"{name} in {path} must hold rows of numbers, not {array.dtype} shaped {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        place = ", ".join(map(str, np.argwhere(~np.isfinite(array))[0]))
        raise InputError(f"{name}[{place}] in {path} is not finite")
    return array.astype(str) if array.dtype.kind == "S" else array


def read_npz(path: Path) -> Arrays:
    return _checked(read_npz_array(path, "x"), read_npz_array(path, "y"), path)


def _checked(x: HostArray, y: HostArray, path: Path) -> Arrays:
    if len(x) != len(y) or y.ndim > 2:
        raise InputError(f"{path} needs one row of y for each row of x, and their shapes are {y.shape} and {x.shape}")
    return Arrays(x.reshape(len(x), -1), y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y)
