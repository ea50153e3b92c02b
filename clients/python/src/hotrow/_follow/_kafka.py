"""The consumer of one topic. It joins no group and commits nothing: each follower reads it all."""

import logging
import re
import time
from collections.abc import Mapping
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from ._faults import Stop, Waiting, log

_QUERY_SECONDS = 2.0
_RECORD_SECONDS = 10.0
_IDLE_SECONDS = 0.1
_MOST_MESSAGES = 10_000
_REPEAT_SECONDS = 60.0

_DEFAULTS = {
    "group.id": "hotrow",  # The library insists on one.
    "client.id": "hotrow",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
    "check.crcs": "true",
    "log_level": "4",
}
# Each record counts once only with these.
_FIXED = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
}
_DENIALS = (KafkaError._AUTHENTICATION, KafkaError.TOPIC_AUTHORIZATION_FAILED)


def read_settings(servers: str, file: Path | None) -> dict[str, str]:
    """No message quotes a line of the file, which may hold a password."""
    settings = dict(_DEFAULTS)
    lines = file.read_text("utf-8-sig", "replace").split("\n") if file else []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        name, equals, value = map(str.strip, line.partition("="))
        if not equals:
            raise Stop(f"{file}, line {number}: expected NAME=VALUE")
        if _FIXED.get(name, value) != value:
            raise Stop(f"{file}, line {number}: the follower needs {name}={_FIXED[name]}")
        settings[name] = value
    return settings | _FIXED | {"bootstrap.servers": servers}


class _Repeats(logging.Filter):
    """The library tells of a broker that is down many times a second. Once a minute will do."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        self._until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() > self._until:
            self._seen, self._until = set(), time.monotonic() + _REPEAT_SECONDS
        text = re.sub(r"\(after \d+ms.*", "", record.getMessage())
        new = text not in self._seen
        self._seen.add(text)
        return new


_library_log = log.getChild("kafka")
_library_log.addFilter(_Repeats())


class Reader:
    def __init__(self, topic: str, settings: Mapping[str, str]) -> None:
        self.topic = topic
        self._denial: str | None = None
        self._down: str | None = None
        try:
            self._consumer = Consumer({**settings, "error_cb": self._note, "logger": _library_log})
        except KafkaException as error:
            raise Stop(f"Kafka's settings: {error.args[0].str()}") from None
        except (TypeError, ValueError) as error:
            raise Stop(f"Kafka's settings: {error}") from None

    def close(self) -> None:
        self._consumer.close()

    def _note(self, error: KafkaError) -> None:
        if error.fatal() or error.code() in _DENIALS:
            self._denial = error.str()
        elif error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._down = error.str()

    def _check_denial(self) -> None:
        if self._denial:
            raise Stop(f"topic {self.topic}: {self._denial}")

    def fault(self, error: KafkaError) -> Waiting:
        self._note(error)
        self._check_denial()
        return Waiting(f"topic {self.topic}: {error.str()}")

    def partitions(self) -> list[int]:
        try:
            topic = self._consumer.list_topics(self.topic, _QUERY_SECONDS).topics[self.topic]
        except KafkaException as error:
            raise self.fault(error.args[0]) from None
        if topic.error:
            raise self.fault(topic.error)
        if not topic.partitions:
            raise Waiting(f"topic {self.topic} has no partitions")
        self._down = None
        return sorted(topic.partitions)

    def bounds(self, partition: int) -> tuple[int, int]:
        """The first offset that is kept, and the one after the last that is committed."""
        try:
            place = TopicPartition(self.topic, partition)
            bounds: tuple[int, int] | None = self._consumer.get_watermark_offsets(
                place, _QUERY_SECONDS
            )
        except KafkaException as error:
            raise self.fault(error.args[0]) from None
        if not bounds:
            raise Waiting(f"topic {self.topic}: partition {partition} does not answer")
        return bounds

    def pause(self) -> None:
        """Drops what has been fetched, and reads nothing until `read_from`."""
        self._consumer.unassign()
        self._consumer.poll(0)  # The callbacks run in here.
        self._check_denial()

    def read_from(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign([TopicPartition(self.topic, *place) for place in offsets.items()])

    def record_at(self, partition: int, offset: int) -> Message | None:
        """While paused. None if compaction has removed it."""
        self.read_from({partition: offset})
        message = self._consumer.poll(_RECORD_SECONDS)
        self.pause()
        if message is None:
            raise Waiting(f"topic {self.topic}: partition {partition} does not answer")
        if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise self.fault(error)
        return None if error or message.offset() != offset else message

    def fetch(self) -> list[Message]:
        """What has arrived. It waits a little for the first record, and never for more."""
        first = self._consumer.poll(_IDLE_SECONDS)
        if first is not None:  # A tombstone is false.
            return [first, *self._consumer.consume(_MOST_MESSAGES, 0)]
        self._check_denial()
        if self._down:
            self.partitions()
        return []
