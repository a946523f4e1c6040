"""The command line: arguments in, exit status out. Each command imports what it needs, so that help is quick."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn

from bp.version import __version__
from bp_pipelines.errors import InputError, JobError, interrupts_unwrapped, paths_explained, refuse_windows, suggest

_COMMANDS = {
    "train": "train one model",
    "sweep": "train many, and combine the best",
    "predict": "predict each row of a file",
    "evaluate": "score a model on a labelled file, beside the baselines",
    "explain": "show which columns a model leans on",
    "resume": "finish an interrupted run or sweep, or extend a search",
    "reproduce": "run it again from what MLflow holds, and compare hashes",
    "runs": "list recent runs and sweeps, show one, or compare several",
    "report": "set each setting beside the best, with intervals, as HTML, CSV or LaTeX",
    "export": "write a model as .onnx, its weights as .safetensors, or a bundle as .zip",
    "ui": "open MLflow's UI on a run or a sweep",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help")

    def format_help(self) -> str:
        if not self.get_default("config_name"):
            return super().format_help()
        from bp_pipelines.config.composition import Composer

        composer = Composer(_config_dir.parse_known_args()[0].config_dir)
        groups = "".join(f"  {group}: {', '.join(composer.options(group))}\n" for group in composer.groups())
        return f"{super().format_help()}\nconfig groups (GROUP=OPTION, and +experiment=NAME):\n{groups}"


class _Once(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, value: Any, flag: Any = None
    ) -> None:
        if getattr(found, self.dest) is not None:
            parser.error(f"{flag} is given twice, and takes one file: join the tables first")
        setattr(found, self.dest, value)


_config_dir = _Parser(add_help=False)
_config_dir.add_argument("--config-dir", "-cd", metavar="DIR", help="your own configs; they win over packaged ones")


def _parser(command: str) -> _Parser:
    composes = command in ("train", "sweep")
    parents = [_config_dir] if composes else []
    parser = _Parser(prog=f"bp {command}", description=_COMMANDS[command], parents=parents, allow_abbrev=False)
    add = parser.add_argument
    if composes:
        add("--config-name", "-cn", metavar="NAME", default="config")
        add("--cfg", choices=["job"], help="print the config, and run nothing")
        add("--data", metavar="FILE", action=_Once, help="a table, an .npz file, or a folder of IDX files")
        add("--target", metavar="COLUMN", action="append", help="the column to predict; repeat it for several numbers")
        add("--resume", action="store_true", help="finish the same command's unfinished job here, if there is one")
        add("-m", "--multirun", action="store_true", help="the same as bp sweep")
    else:
        optional: dict[str, Any] = {"nargs": "?"} if command in ("runs", "ui") else {}
        bundle = "" if command in ("runs", "ui", "resume") else ", or a bundle's path"
        add("run", metavar="RUN", help=f"a run id, the start of one, last, a model's URI{bundle}", **optional)
    if command == "ui":
        add("--port", type=int, default=5000)
    if command == "reproduce":
        add("--data", metavar="FILE", help="where the data is now, if it has moved")
    if command == "export":
        add("-o", "--output", metavar="FILE", required=True, help=".onnx, .safetensors or .zip")
        add("--interval", metavar="LEVEL", type=float, help="give an ONNX model lower and upper, such as for 0.9")
        add("--with-data", action="store_true", help="put the data files in the bundle, so that it can be reproduced")
    if command == "report":
        add("-o", "--output", metavar="FILE", help=".html, .csv or .tex")
        add("--test", action="store_true", help="also score every setting on the test rows")
    if command in ("evaluate", "explain"):
        by_default: dict[str, Any] = {"nargs": "?"} if command == "explain" else {}
        which = "; by default, those held out" if by_default else ""
        add("file", metavar="FILE", help=f"rows with their targets{which}", **by_default)
        add("-o", "--output", metavar="DIR", help="write the pictures to this folder")
    if command in ("predict", "evaluate"):
        does = "add lower and upper" if command == "predict" else "check the coverage"
        add("--interval", metavar="LEVEL", type=float, help=f"for a regression, {does} of an interval such as 0.9")
    if command == "evaluate":
        add("--against", metavar="RUN", help="say whether the model beats this run's, on the same rows")
    if command == "predict":
        add("file", metavar="FILE", help="a table, or an .npz file with x")
        add("-o", "--output", metavar="OUT", help=".csv, .tsv, .parquet or .xlsx; by default CSV on standard output")
        add("--reasons", metavar="N", type=int, help="add the N columns with the largest effects on each row")
        add("--id", metavar="COLUMN", action="append", default=[], help="carry this column along; may be repeated")
    elif command != "ui":
        add("--json", action="store_true", help="print one JSON value")
    add("overrides", metavar="OVERRIDE", nargs="*", help="KEY=VALUE" if composes else "such as tracking.uri=URI")
    return parser


def _is_an_override(argument: str) -> bool:
    return "=" in argument and not os.path.exists(argument)  # noqa: PTH110  (Path's own raises on a long name)


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    command, parser = argv[0], _parser(argv[0])
    arguments, unknown = parser.parse_known_intermixed_args(argv[1:])
    if option := next((each for each in unknown if each.startswith("-")), None):
        raise InputError(f"unknown option {option}: {suggest(option, parser._option_string_actions)}")
    if _is_an_override(getattr(arguments, "run", None) or ""):
        if command not in ("runs", "ui"):
            parser.error("RUN must come before the overrides")
        arguments.overrides.insert(0, arguments.run)
        arguments.run = None
    if command in ("runs", "report"):
        arguments.others = [each for each in arguments.overrides if not _is_an_override(each)]
        arguments.overrides = list(filter(_is_an_override, arguments.overrides))
        arguments.run = arguments.run or (arguments.others.pop(0) if arguments.others else None)
    if command == "explain" and _is_an_override(arguments.file or ""):
        arguments.overrides.insert(0, arguments.file)
        arguments.file = None
    return arguments


def run(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        listed = "".join(f"  {name:<11}{text}\n" for name, text in _COMMANDS.items())
        print(f"usage: bp COMMAND [--help]\n\nHyperparameter sweeps for multilayer perceptrons.\n\n{listed}", end="")
        return 0 if argv else 2
    if argv[0] == "--version":
        print(f"bp {__version__}")
        return 0
    try:
        refuse_windows()
        if argv[0] not in _COMMANDS:
            raise InputError(f"unknown command {argv[0]}: {suggest(argv[0], _COMMANDS)}")
        arguments = _arguments(argv)
        with interrupts_unwrapped(), paths_explained():
            from bp_pipelines import commands

            return int(getattr(commands, argv[0])(arguments))
    except (InputError, JobError) as error:
        from bp_pipelines.reporting.terminal import say

        say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1


def main() -> NoReturn:
    received = []
    gc.set_threshold(1_000_000)  # by default, collecting takes a quarter of the time that imports do

    def interrupt(number: int, _: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may have letters that the locale lacks
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 128 + (received[0] if received else signal.SIGINT)
        sys.stdout.flush()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    sys.stderr.flush()
    os._exit(status)  # an interrupted epoch may still be running on a thread, in compiled code
