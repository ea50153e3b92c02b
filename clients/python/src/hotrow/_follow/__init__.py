"""Keeps tables up with a stream: a folder of delta files, or a Kafka topic.

The follower keeps nothing. It reads the tables' positions, and writes what lies past them. Each
write names the generation and the position that it expects to find, so the daemon refuses it if a
swap, another follower or a write of an earlier run has come between. The answer to that, as to a
lost connection, is to read the positions again.
"""

from ._command import add_arguments, run

__all__ = ["add_arguments", "run"]
