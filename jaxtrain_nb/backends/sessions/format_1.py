"""Opens the cells of a session of format 1, whose journal holds their records inside its own."""

from ...history.journal import Journal, Reader
from ...protocol.events import decode
from ...protocol.records import InCell


def copy_records(session: Reader, cell: Journal) -> None:
    wrapped = (event.data for event in session.read() if isinstance(event.data, InCell))
    lines = (each.line.encode() for each in wrapped if each.cell == cell.record.id)
    cell.append(filter(None, map(decode, lines)))
