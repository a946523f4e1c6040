"""The pictures that go to MLflow, as PNG bytes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

from bp.training import Scores

# Labels and column names are users' text, in which `$` is only a character.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@contextmanager
def _figure(into: io.BytesIO, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield (figure := Figure((width, height), dpi=110))
        figure.savefig(into, format="png")


def convergence(curve: list[Scores], kept_epoch: int) -> bytes:
    epochs, names = range(1, len(curve) + 1), list(curve[0])
    panels = [[name for name in names if name.endswith("_loss")]]
    panels += [[name] for name in ("valid_accuracy", "valid_rmse") if name in names]
    with _figure(png := io.BytesIO(), 4.6 * len(panels), 3.6) as figure:
        figure.subplots_adjust(0.15 / len(panels), 0.14, 0.98, 0.95, wspace=0.22)
        for axes, shown in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            for name in shown:
                axes.plot(epochs, [scores[name] for scores in curve], label=name, marker="." if len(curve) < 10 else "")
            axes.axvline(kept_epoch, color="grey", linestyle=":", label="weights kept")
            axes.set_xlabel("epoch")
            axes.legend(frameon=False, loc="center right")
    return png.getvalue()
