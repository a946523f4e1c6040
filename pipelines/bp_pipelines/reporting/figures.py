"""What all of bp's pictures share: their style, their panels, and how they become bytes."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import IO, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

P = ParamSpec("P")
# Labels and column names are users' text, in which `$` is only a character.
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "bp",
}
_PADDING = 8  # pixels
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _make_room(canvas: FigureCanvasAgg) -> None:
    """Widens the figure on either side until it holds every title, legend and label. The panels keep their size."""
    figure, renderer = canvas.figure, canvas.get_renderer()
    artists = [each for axes in figure.axes for each in (axes.title, axes.get_legend(), axes.xaxis.label) if each]
    boxes = [each.get_window_extent(renderer) for each in (*artists, *figure.texts)]
    width = figure.bbox.width
    left, right = max(0, *(_PADDING - box.x0 for box in boxes)), max(0, *(box.x1 + _PADDING - width for box in boxes))
    figure.set_figwidth((wider := left + width + right) / figure.dpi)
    for axes in figure.axes:
        box = axes.get_position(original=True)
        axes.set_position(((left + box.x0 * width) / wider, box.y0, box.width * width / wider, box.height))


def heading(figure: Figure, title: str) -> None:
    figure.suptitle(title, y=1 - 0.06 / figure.get_figheight())


def _rendered(draw: Callable[P, Figure], save: Callable[[FigureCanvasAgg, IO[bytes]], None]) -> Callable[P, bytes]:
    @wraps(draw)
    def content(*arguments: P.args, **options: P.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            canvas = FigureCanvasAgg(draw(*arguments, **options))
            _make_room(canvas)
            save(canvas, file := io.BytesIO())
        return file.getvalue()

    return content


def picture(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """As PNG."""
    return _rendered(draw, lambda canvas, file: canvas.print_png(file, pil_kwargs={"compress_level": 2}))


def drawing(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """As SVG, whose text a browser sets in its own fonts."""
    return _rendered(draw, lambda canvas, file: canvas.figure.savefig(file, format="svg", metadata={"Date": None}))


def by_epoch(axes: Axes) -> None:
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))


def panels(
    count: int,
    width: float,
    height: float,
    left: float = 0.7,
    below: float = 0.55,
    right: float = 0.15,
    above: float = 0.55,
    first_left: float = 0.0,
) -> tuple[Figure, list[Axes]]:
    """Sizes are in inches. Margins are fixed, since Matplotlib's own layouts draw everything twice."""
    columns = min(count, 3)
    rows = -(-count // columns)
    size = first_left + columns * (left + width) + right, rows * (below + height) + above
    figure = Figure(size, dpi=110)
    corners = [
        (first_left + place % columns * (left + width) + left, (rows - 1 - place // columns) * (below + height) + below)
        for place in range(count)
    ]
    return figure, [figure.add_axes((x / size[0], y / size[1], width / size[0], height / size[1])) for x, y in corners]


def logarithmic(axes: Axes, which: str) -> None:
    """Only where it spans more than a decade. Matplotlib's own labels would need `$`."""
    low, high = getattr(axes.dataLim, f"interval{which}")
    if low > 0 and high > 9 * low:
        getattr(axes, f"set_{which}scale")("log")
        axis = getattr(axes, f"{which}axis")
        axis.set_major_formatter(_PLAIN)
        axis.set_minor_formatter(NullFormatter())
