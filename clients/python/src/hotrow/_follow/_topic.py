"""Follows a Kafka topic. Each partition is a source, whose position is the next offset to read."""

import time

from confluent_kafka import KafkaError, Message

from ._batches import Batcher, offset_of
from ._faults import Stop, log
from ._kafka import Reader
from ._marks import RecordMarks
from ._stream import Options
from ._targets import Targets

# How often it looks for new partitions, and moves the positions of tables that had no record.
# Retention would otherwise overtake a quiet table. The marks are renewed for the same reason.
UPKEEP_SECONDS = 10.0


def _content(message: Message) -> bytes:
    return b"%d %b %b" % (message.timestamp()[1], message.key() or b"", message.value() or b"")


class Topic:
    def __init__(self, targets: Targets, reader: Reader, options: Options) -> None:
        self._targets = targets
        self._reader = reader
        self._options = options
        self._batcher = Batcher(targets, options.key_format, options.set_aside)
        self._marks = RecordMarks(targets, options.source)
        self._marked: set[int] = set()  # the partitions, since the last upkeep
        self._cursors: dict[int, int] = {}  # Every table has had all that lies before these.
        self._ends: dict[int, int] = {}
        self._fetched: list[Message] = []
        self._upkeep_at = 0.0

    def close(self) -> None:
        self._reader.close()

    def _source(self, partition: int) -> str:
        return f"{self._options.source}/{partition}"

    def rewind(self) -> None:
        self._cursors, self._fetched, self._marked = {}, [], set()

    def skip_to_end(self) -> None:
        self._reader.pause()
        bounds = {p: self._reader.bounds(p) for p in self._reader.partitions()}
        self._check_marks(bounds)
        for partition, (_, end) in bounds.items():
            self._targets.advance(self._source(partition), end)

    def step(self) -> bool:
        if not self._cursors:
            self._resume()
        if self._options.once and all(self._cursors[p] >= end for p, end in self._ends.items()):
            self._record_cursors()
            return True
        self._fetched = self._fetched or self._reader.fetch()
        self._apply_fetched()
        if time.monotonic() >= self._upkeep_at:
            self._record_cursors()
            self._marked.clear()
            self._upkeep_at = time.monotonic() + UPKEEP_SECONDS
            if self._reader.partitions() != list(self._cursors):
                self.rewind()
        return False

    def _resume(self) -> None:
        self._reader.pause()
        bounds = {p: self._reader.bounds(p) for p in self._reader.partitions()}
        cursors = {p: self._start(p, first, end) for p, (first, end) in bounds.items()}
        self._check_marks(bounds)
        self._reader.read_from(cursors)
        self._cursors, self._ends = cursors, {p: end for p, (_, end) in bounds.items()}
        self._upkeep_at = time.monotonic() + UPKEEP_SECONDS
        behind = sum(self._ends.values()) - sum(cursors.values())
        log.info("following topic %s, %d offsets behind", self._reader.topic, behind)

    def _check_marks(self, bounds: dict[int, tuple[int, int]]) -> None:
        def read(partition: int, offset: int) -> bytes | None:
            first, end = bounds.get(partition, (0, 0))
            if offset < first:
                return None
            if offset >= end:
                return b""  # which no record's content is
            message = self._reader.record_at(partition, offset)
            return None if message is None else _content(message)

        self._marks.check(read)

    def _start(self, partition: int, first: int, end: int) -> int:
        source = self._source(partition)
        ahead, behind = self._targets.foremost(source), self._targets.hindmost(source)
        if ahead.position(source) > end:
            raise Stop(
                f"{ahead.name} is at offset {ahead.position(source)} of {source}, which ends at "
                f"{end}; a topic that was made anew needs a new --source"
            )
        if (start := behind.position(source)) >= first:
            return start
        loss = f"{behind.name} lacks offsets {start} to {first - 1} of {source}, which are gone"
        if not self._options.accept_loss:
            raise Stop(f"{loss}; load a newer table, or go on without them by --accept-loss")
        log.warning("%s", loss)
        return first

    def _apply_fetched(self) -> None:
        """Stops at an error, after which the library may have passed over records."""
        records: dict[int, list[Message]] = {}
        reached: dict[int, int] = {}
        fault = None
        for message in self._fetched:
            partition, error = message.partition() or 0, message.error()
            if not error:
                records.setdefault(partition, []).append(message)
                reached[partition] = offset_of(message) + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                # This lies past the markers of transactions, and past those that were aborted.
                reached[partition] = offset_of(message)
            else:
                fault = error
                break
        for partition, messages in records.items():
            if partition not in self._marked:
                self._marks.mark(partition, offset_of(messages[-1]), _content(messages[-1]))
                self._marked.add(partition)
            self._batcher.apply(self._source(partition), messages)
        self._cursors |= reached
        if fault:
            self._record_cursors()
            self.rewind()
            raise self._reader.fault(fault)
        self._fetched = []

    def _record_cursors(self) -> None:
        for partition, cursor in self._cursors.items():
            self._targets.advance(self._source(partition), cursor)
