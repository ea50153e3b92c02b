"""Follows a Kafka topic. Each partition is a source, whose position is the next offset to read."""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, Message

from ._batches import Batcher, offset_of
from ._faults import Stop, log
from ._kafka import Reader
from ._marks import EpochMarks, RecordMarks
from ._stream import Options
from ._targets import Targets

# How often it looks for new partitions, and moves the positions of tables that had no record.
# Retention would otherwise overtake a quiet table. The marks are renewed for the same reason.
UPKEEP_SECONDS = 10.0


def _content(message: Message) -> bytes:
    return b"%d %b %b" % (message.timestamp()[1], message.key() or b"", message.value() or b"")


def _epoch(message: Message | None) -> int:
    """-1 if it is not known."""
    epoch = None if message is None else message.leader_epoch()
    return -1 if epoch is None else epoch


@contextmanager
def _without_collections() -> Iterator[None]:
    """Records have no cycles, and searching them for some would make long pauses."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Topic:
    """`probe` looks at single records, so that `reader` need not stop for that."""

    def __init__(self, targets: Targets, reader: Reader, probe: Reader, options: Options) -> None:
        self._targets = targets
        self._reader = reader
        self._probe = probe
        self._options = options
        self._batcher = Batcher(targets, options.key_format, options.set_aside)
        self._marks = RecordMarks(targets, options.source)
        self._epochs = EpochMarks(targets, options.source)
        self._marked: set[int] = set()  # the partitions, since the last upkeep
        self._cursors: dict[int, int] = {}  # Every table has had all that lies before these.
        self._ends: dict[int, int] = {}
        self._fetched: list[Message] = []
        self._upkeep_at = 0.0

    def close(self) -> None:
        self._reader.close()
        self._probe.close()

    def _source(self, partition: int) -> str:
        return f"{self._options.source}/{partition}"

    def rewind(self) -> None:
        self._cursors, self._fetched, self._marked = {}, [], set()

    def skip_to_end(self) -> None:
        bounds = self._survey()
        self._check_marks(list(bounds))
        for partition, (first, end) in bounds.items():
            last = self._probe.record_at(partition, end - 1) if end > first else None
            self._epochs.mark(partition, end - 1, _epoch(last))
            self._targets.advance(self._source(partition), end)

    def step(self) -> bool:
        if not self._cursors:
            self._resume()
        if self._options.once and all(self._cursors[p] >= end for p, end in self._ends.items()):
            self._record_cursors()
            return True
        with _without_collections():
            self._fetched = self._fetched or self._reader.fetch()
            self._apply_fetched()
        if time.monotonic() >= self._upkeep_at:
            self._keep_up()
        return False

    def _keep_up(self) -> None:
        """The library reads on if a topic is made anew and soon has as many records."""
        partitions = self._reader.partitions()
        self._check_marks(partitions)
        self._record_cursors()
        self._marked.clear()
        self._upkeep_at = time.monotonic() + UPKEEP_SECONDS
        if partitions != list(self._cursors):
            self.rewind()

    def _survey(self) -> dict[int, tuple[int, int]]:
        """Stops reading, and gives each partition's bounds."""
        self._reader.pause()
        partitions = self._reader.partitions()
        self._marks.check_room([self._source(partition) for partition in partitions])
        self._epochs.partitions = len(partitions)
        return {partition: self._reader.bounds(partition) for partition in partitions}

    def _resume(self) -> None:
        bounds = self._survey()
        cursors = {p: self._start(p, first, end) for p, (first, end) in bounds.items()}
        self._check_marks(list(bounds))
        self._reader.read_from(cursors)
        self._cursors, self._ends = cursors, {p: end for p, (_, end) in bounds.items()}
        self._upkeep_at = time.monotonic() + UPKEEP_SECONDS
        behind = sum(self._ends.values()) - sum(cursors.values())
        log.info("following topic %s, %d offsets behind", self._reader.topic, behind)

    def _check_marks(self, partitions: list[int]) -> None:
        def read(partition: int, offset: int) -> bytes | None:
            first, end = self._probe.bounds(partition) if partition in partitions else (0, 0)
            if offset < first:
                return None
            if offset >= end:
                return b""  # which no record's content is
            message = self._probe.record_at(partition, offset)
            return None if message is None else _content(message)

        self._probe.pause()
        self._marks.check(read)

    def _check_epoch(self, partition: int, last: Message) -> None:
        def epoch_at(offset: int) -> int:
            self._probe.pause()
            first, end = self._probe.bounds(partition)
            return _epoch(self._probe.record_at(partition, offset)) if first <= offset < end else -1

        place = partition, offset_of(last), _epoch(last)
        if table := self._epochs.find_misled(*place, epoch_at):
            source = self._source(partition)
            self._lose(
                f"{source} was cut short before offset {table.position(source)}, and {table.name} "
                "lacks the records that have come in place of those it had"
            )
        self._epochs.mark(*place)

    def _lose(self, loss: str) -> None:
        if not self._options.accept_loss:
            raise Stop(f"{loss}; load a newer table, or go on without them by --accept-loss")
        log.warning("%s", loss)

    def _start(self, partition: int, first: int, end: int) -> int:
        source = self._source(partition)
        ahead, behind = self._targets.foremost(source), self._targets.hindmost(source)
        if ahead.position(source) > end:
            raise Stop(
                f"{ahead.name} is at offset {ahead.position(source)} of {source}, which ends at "
                f"{end}; a topic that was made anew, or cut short, needs a new --source"
            )
        if (start := behind.position(source)) >= first:
            return start
        self._lose(
            f"{behind.name} lacks offsets {start} to {first - 1} of {source}, which are gone"
        )
        return first

    def _apply_fetched(self) -> None:
        """Stops at an error, after which the library may have passed over records."""
        records: dict[int, list[Message]] = defaultdict(list)
        reached: dict[int, int] = {}
        fault = None
        for message in self._fetched:
            partition, error = message.partition() or 0, message.error()
            if not error:
                records[partition].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                # This lies past the markers of transactions, and past those that were aborted.
                reached[partition] = offset_of(message)
            else:
                fault = error
                break
        for partition, messages in records.items():
            last = messages[-1]
            self._check_epoch(partition, last)
            if partition not in self._marked:
                self._marks.mark(partition, offset_of(last), _content(last))
                self._marked.add(partition)
            self._batcher.apply(self._source(partition), messages)
            reached[partition] = max(reached.get(partition, 0), offset_of(last) + 1)
        self._cursors |= reached
        if fault:
            self._record_cursors()
            self.rewind()
            raise self._reader.fault(fault)
        self._fetched = []

    def _record_cursors(self) -> None:
        for partition, cursor in self._cursors.items():
            self._targets.advance(self._source(partition), cursor)
