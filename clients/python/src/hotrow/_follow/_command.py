"""The command line of python -m hotrow follow."""

import argparse
import contextlib
import dataclasses
import logging
import math
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .. import errors
from .._client import Client
from ._faults import Stop, explain, log
from ._folder import Folder
from ._stream import Options, Stream, follow
from ._targets import Targets

_ONLY_WITH = {"kafka": ("topic", "kafka_config", "key_format"), "folder": ("allow_gaps", "settle")}


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("give a number of seconds")


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("table")
    add("--all", action="store_true", help="follow every table under TABLE/")
    add("--socket", help="by default $HOTROW_SOCKET, or /run/hotrow/hotrow.sock")
    add("--source", help="the positions' name; by default the folder's or topic's")
    add("--set-aside", type=Path, metavar="FOLDER", help="note bad records there, and go on")
    add("--accept-loss", action="store_true", help="go on without what cannot be applied any more")
    add("--timeout", type=_seconds, metavar="SECONDS", help="give up when held up for this long")
    add = command.add_mutually_exclusive_group().add_argument
    add("--once", action="store_true", help="end when the tables have all that is there now")
    add("--skip-to-end", action="store_true", help="only note that the tables have all that")
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add("--folder", type=Path, help="where the files NAME-NUMBER.safetensors appear")
    add("--kafka", metavar="HOST:PORT,...", help="the brokers")
    add = command.add_argument_group("a folder").add_argument
    add("--allow-gaps", action="store_true", default=None, help="the numbers rise by any step")
    add("--settle", type=_seconds, metavar="SECONDS", help="a file must rest this long; default 1")
    add = command.add_argument_group("a topic").add_argument
    add("--topic")
    add("--kafka-config", type=Path, metavar="FILE", help="librdkafka's settings, as NAME=VALUE")
    add("--key-format", choices=["text", "int64"], help="of a key that is an id; default text")


def _source(flags: argparse.Namespace) -> str:
    """Checked here, since the daemon's refusal of it would be taken for a bad record."""
    name: str = flags.source or flags.topic or os.path.basename(os.path.abspath(flags.folder))
    if not (name.isprintable() and 0 < len(name.encode()) < 250) or {'"', "\\"} & set(name):
        raise Stop(f"{name!r} cannot name a source; give --source, of 1 to 249 plain characters")
    if name.startswith("#"):
        raise Stop(f"{name!r} would be taken for a mark; give a --source without # at its start")
    return name


def _options(flags: argparse.Namespace) -> Options:
    for kind, names in _ONLY_WITH.items():
        for name in names:
            if getattr(flags, kind) is None and getattr(flags, name) is not None:
                raise Stop(f"--{name.replace('_', '-')} needs --{kind}")
    if flags.kafka is not None and not (flags.kafka and flags.topic):
        raise Stop("--kafka needs a broker, and --topic")
    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(Options)}
    given["source"] = _source(flags)
    return Options(**{name: value for name, value in given.items() if value is not None})


def _open(flags: argparse.Namespace, targets: Targets, options: Options) -> Stream:
    if flags.folder:
        return Folder(targets, flags.folder, options)
    try:
        from ._kafka import Reader, read_settings
        from ._topic import Topic
    except ModuleNotFoundError:
        raise Stop("a topic needs packages: pip install 'confluent-kafka>=2.3' orjson") from None
    settings = read_settings(flags.kafka, flags.kafka_config)
    return Topic(targets, Reader(flags.topic, settings), Reader(flags.topic, settings), options)


def _end_on_signals(options: Options) -> None:
    """At once, since a write is whole or absent. A run that was to reach an end has then failed."""

    def end(number: int, _: object) -> NoReturn:
        # Python drops an exception that is raised while a finaliser runs, SystemExit too.
        os._exit(128 + number if options.ends() else 0)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, end)


def run(flags: argparse.Namespace) -> None:
    logging.basicConfig(format="hotrow follow: %(message)s")
    log.setLevel(logging.INFO)
    try:
        options = _options(flags)
        _end_on_signals(options)
        with Client(flags.socket, connect_timeout=0) as client:
            targets = Targets(client, flags.table, flags.all)
            with contextlib.closing(_open(flags, targets, options)) as stream:
                follow(stream, targets, options)
    except (Stop, errors.Error, OSError) as error:
        sys.exit(f"hotrow follow: {explain(error)}")
