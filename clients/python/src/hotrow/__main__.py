"""python -m hotrow: the commands that need a Python library, convert and follow."""

import argparse
import codecs
import shlex
import sys
from pathlib import Path

from . import _follow
from ._convert import Options, convert


def _names(text: str) -> list[str]:
    return text.split(",")


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError("give one ASCII character, or tab")
    return character


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a number from 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m hotrow")
    commands = parser.add_subparsers(dest="command", required=True)
    convert = commands.add_parser(
        "convert",
        help="write a file or a folder as safetensors",
        description="Writes Parquet, Arrow, JSON Lines, text or a PyTorch checkpoint as "
        "safetensors, which hotrowd loads. SOURCE is a file, or a folder of parts.",
    )
    _add_convert_arguments(convert)
    follow = commands.add_parser(
        "follow",
        help="keep tables up with a folder of delta files or a Kafka topic",
        description="Applies each delta file or record once. It keeps no state, and resumes from "
        "the positions that the tables hold.",
    )
    _follow.add_arguments(follow)
    return parser


def _add_convert_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", type=Path)
    command.add_argument("target", type=Path, nargs="?", help="by default SOURCE as .safetensors")
    command.add_argument("--replace", action="store_true", help="overwrite TARGET")
    add = command.add_argument_group("checkpoints").add_argument
    add("--tensor", help="the one to take, by default every 2-D one")
    add = command.add_argument_group("columns; a list has commas").add_argument
    add("--columns", type=_names, help="those with the values")
    add("--skip-columns", type=_names, help="all that hold no values, or none")
    add("--id-column", help="the one with the rows' ids, or none")
    add("--keys", choices=["string"], help="take ids that look like numbers as strings")
    add("--attributes", type=_names, help="those to keep as attributes, NAME or NAME:TYPE; or all")
    add = command.add_argument_group("text").add_argument
    add("--encoding", type=_encoding, help="by default utf-8")
    add("--delimiter", type=_delimiter, help="the character between fields, or tab")
    add("--decimal", choices=["point", "comma"])
    add("--header-lines", type=_count, help="lines above the first row; the last names the columns")


def _run_convert(arguments: argparse.Namespace) -> None:
    flags = vars(arguments)
    _, source, target, replace = map(flags.pop, ("command", "source", "target", "replace"))
    try:
        target = target or (source if source.name else source.resolve()).with_suffix(".safetensors")
        if target.exists() and not replace:
            raise ValueError(f"{target} exists; --replace overwrites it")
        shapes, notes = convert(source, target, Options(**flags))
    except ModuleNotFoundError as error:
        sys.exit(f"hotrow convert: this file needs a package: pip install {error.name}")
    except (OSError, ValueError) as error:
        sys.exit(f"hotrow convert: {error}")
    tables = [name for name, shape in shapes.items() if len(shape) == 2]
    for name in tables:
        print(name, " x ".join(map(str, shapes[name])))
    for note in notes:
        print(note)
    choice = f" --tensor {shlex.quote(tables[0])}" if len(tables) > 1 else ""
    print(f"load it with: hotrow load NAME {shlex.quote(str(target))}{choice}")


def main(arguments: list[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    {"convert": _run_convert, "follow": _follow.run}[flags.command](flags)


if __name__ == "__main__":
    main()
