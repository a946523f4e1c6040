"""What `bp report` gives: settings beside the best one, as a table with the words that say how to read it."""

import io
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from os import PathLike, fspath
from statistics import median

import pandas as pd

from bp.objectives import cost
from bp_pipelines.assessment.paired import Difference
from bp_pipelines.assessment.settings import Setting
from bp_pipelines.assessment.study import Finding, Interval, Spread
from bp_pipelines.config.overrides import as_text
from bp_pipelines.config.values import with_home
from bp_pipelines.errors import first_few, writing
from bp_pipelines.records.kept import Kept
from bp_pipelines.records.results import Status, short_key, varied_text
from bp_pipelines.reporting import latex, writers
from bp_pipelines.reporting.blocks import Block, Grid, Readable
from bp_pipelines.storage import Json, write_atomically

_MOST_CAUSES = 4  # of an `auto` that changed, which are named
ENDINGS = (".html", ".csv", ".tex")
_MOST_SHOWN = 30  # on a terminal
_MANY_SETTINGS = 5
_INTERVALS: dict[Interval, str] = {
    "paired": "paired by seed",
    "by_split": "paired by the seed of the split, after the mean over any other seeds",
    "unpaired": "from the repeats, unpaired since their seeds differ",
    "rows": "from the scored rows, since there is one repeat: it leaves out the luck of training",
}


def _decimals(spreads: list[float], values: list[float]) -> int:
    """Enough for two digits of a usual spread, or without any for four of a usual value."""
    size = median(filter(None, spreads)) if any(spreads) else median(map(abs, values or [0])) / 100
    return max(0, min(12, 1 - math.floor(math.log10(size or 1))))


def _spreads(spreads: list[Spread | None]) -> list[str]:
    known = [each for each in spreads if each]
    digits = _decimals([each.sd or 0 for each in known], [each.mean for each in known])

    def text(each: Spread) -> str:
        return f"{each.mean:.{digits}f}" + ("" if each.sd is None else f" ± {each.sd:.{digits}f}")

    return [text(each) if each else "" for each in spreads]


def _differences(differences: list[Difference | None]) -> list[str]:
    known = [each for each in differences if each and each.difference]
    reaches = [each.difference - each.low for each in known if each.low is not None]
    digits = _decimals(reaches, [10 * each.difference for each in known])

    def text(each: Difference) -> str:
        interval = "" if each.low is None else f" [{each.low:+.{digits}f}, {each.high:+.{digits}f}]"
        return f"{each.difference:+.{digits}f}{interval}{' *' if each.is_clear else ''}"

    return [text(each) if each else "" for each in differences]


@dataclass(frozen=True, repr=False)
class Report(Readable):
    metric: str  # that ranks the settings
    settings: list[Finding]  # best first
    changed_autos: dict[str, list[str]]  # each with the varied keys that it changed along with
    has_test: bool
    remarks: list[str]
    jobs: dict[str, Kept] = field(compare=False)  # by the names that they were given by
    trials: list[Setting] = field(compare=False)  # of each setting

    @property
    def test_metric(self) -> str:
        return f"test_{self.metric.partition('_')[2]}"

    @property
    def intervals(self) -> list[Interval]:
        return list(dict.fromkeys(each.interval for each in self.settings if each.interval))

    @property
    def has_groups(self) -> bool:
        return self.settings[-1].group > 1

    def is_best(self, place: int) -> bool:
        setting = self.settings[place]
        return setting.against_best is not None and (place == 0 or self.settings[place - 1].group != setting.group)

    def name(self, place: int) -> str:
        return varied_text(self.settings[place].varied) or f"setting {place + 1}"

    def _table(self, metric: str, differences: list[Difference | None]) -> Grid:
        settings, keys = self.settings, list(self.settings[0].varied)
        columns = [("rows", [f"set {each.group}" for each in settings])] if self.has_groups else []
        columns += [(short_key(key), [as_text(each.varied[key]) for each in settings]) for key in keys]
        if len({each.repeats for each in settings}) > 1:
            columns.append(("repeats", [str(each.repeats) for each in settings]))
        columns.append(("parameters", [f"{each.parameters:,}" if each.parameters else "" for each in settings]))
        others = [f"{metric.partition('_')[0]}_{name}" for name in ("accuracy", "rmse")]
        for name in (*(other for other in others if other != metric), metric):
            if any(name in each.metrics for each in settings):
                columns.append((name, _spreads([each.metrics.get(name) for each in settings])))
        gaps = [
            "best" if self.is_best(place) else text or ("" if each.status == Status.FINISHED else str(each.status))
            for place, (each, text) in enumerate(zip(settings, _differences(differences), strict=True))
        ]
        header, cells = zip(*columns, ("against best", gaps), strict=True)
        return Grid(header, list(zip(*cells, strict=True)))

    def differences(self) -> dict[str, list[Difference | None]]:
        """Each setting's from the best, by the score."""
        found = {self.metric: [each.against_best for each in self.settings]}
        return found | ({self.test_metric: [each.test_against_best for each in self.settings]} if self.has_test else {})

    def tables(self) -> list[Grid]:
        return [self._table(metric, differences) for metric, differences in self.differences().items()]

    def legend(self) -> list[str]:
        better = "lower" if cost(self.metric, 1) > 0 else "higher"
        said = [f"Settings are ranked by {self.metric}, where {better} is better."]
        if (counts := {each.repeats for each in self.settings}) != {1}:
            count = max(counts) if len(counts) == 1 else "the"
            said.append(f"A score is the mean over {count} repeats, and ± is their standard deviation.")
        if self.intervals:
            said += [
                f"In brackets is the 95% interval of the difference from the best, {_INTERVALS[self.intervals[0]]}."
            ]
            said += [f"For some settings it is {_INTERVALS[kind]}." for kind in self.intervals[1:]]
            said.append("A * marks one that leaves out 0.")
        return said

    def _about_an_auto(self, auto: str, causes: list[str]) -> str:
        named = "the varied keys" if len(causes) > _MOST_CAUSES else " or ".join(causes) or "the data"
        said = f"{auto} was auto, and changed along with {named}"
        cases = {as_text(each.varied[causes[0]]): as_text(each.autos[auto]) for each in self.settings if causes}
        if len(causes) == 1 and all(
            cases[as_text(e.varied[causes[0]])] == as_text(e.autos[auto]) for e in self.settings
        ):
            said += f": {first_few([f'{value} for {case}' for case, value in cases.items()], 6)}"
        return f"{said}. To hold it still, give it a value."

    @property
    def notes(self) -> list[str]:
        said = [self._about_an_auto(auto, causes) for auto, causes in self.changed_autos.items()]
        if self.has_groups:
            said.append("These settings were validated on different sets of rows, so each set has its own best.")
        if any(each.status == Status.PRUNED for each in self.settings):
            said.append("A pruned setting was not trained to its end, so its scores cannot be compared with the rest.")
        if sum(each.against_best is not None for each in self.settings) >= _MANY_SETTINGS:
            advice = (
                "The test rows had no part in that choice" if self.has_test else "Add --test to check on other rows"
            )
            said.append(f"The best of many settings is partly the luckiest, so its lead will seem too large. {advice}.")
        repeats = (each for setting in self.trials for each in setting.repeats)
        if self.has_test and any(each.result.refitted and each.kept.label.kind == "trial" for each in repeats):
            said.append("Only some trials were refitted, so all are tested as they were before that.")
        return said + self.remarks

    def blocks(self) -> Iterator[Block]:
        for table in self.tables():
            yield from (Grid(table.header, table.rows[:_MOST_SHOWN]), "")
        if (more := len(self.settings) - _MOST_SHOWN) > 0:
            yield f"There are {more:,} more settings, which a file from -o has."
        yield from (" ".join(self.legend()), *self.notes)

    def to_json(self) -> Json:
        hidden = () if self.has_test else ("test_against_best",)
        settings = [{name: value for name, value in asdict(e).items() if name not in hidden} for e in self.settings]
        facts = {"metric": self.metric, "intervals": self.intervals, "changed_autos": self.changed_autos}
        return facts | {"settings": settings, "notes": self.notes}

    def to_frame(self) -> pd.DataFrame:
        """A row for each setting, with a column for each number."""

        def row(each: Finding) -> Json:
            values = {k: as_text(v) if isinstance(v, list | dict) else v for k, v in (each.varied | each.autos).items()}
            facts = {name: getattr(each, name) for name in ("group", "repeats", "parameters", "interval")}
            scores = {f"{name}_{part}": v for name, spread in each.metrics.items() for part, v in vars(spread).items()}
            against = {"": each.against_best} | ({"test_": each.test_against_best} if self.has_test else {})
            gaps = {
                f"{prefix}{name}": getattr(difference, name, None)
                for prefix, difference in against.items()
                for name in ("difference", "low", "high")
            }
            return values | {"status": str(each.status)} | facts | gaps | scores

        frame = pd.DataFrame(list(map(row, self.settings))).astype({"parameters": "Int64"})
        return frame.astype(
            {name: float for name in frame if name.endswith(("_sd", "difference", "low", "high")) and "." not in name}
        )

    def save(self, output: str | PathLike[str]) -> None:
        """As HTML, CSV or LaTeX, by the file's ending."""
        writers.check_output(path := with_home(fspath(output)), ENDINGS, [])
        for job in self.jobs.values():
            writers.check_not_training_data(path, job.inputs())
        if path.suffix.lower() == ".html":
            from bp_pipelines.reporting.report_page import page

            content = page(self).encode()
        elif path.suffix.lower() == ".tex":
            content = latex.table(self.tables(), " ".join(self.legend()), self.notes).encode()
        else:
            writers.write_delimited(iter([self.to_frame()]), file := io.BytesIO())
            content = file.getvalue()
        with writing(path):
            write_atomically(path, content)
