"""Records as they are stored: a kind, and its data."""

from jaxtrain_nb.protocol.events import Event
from jaxtrain_nb.protocol.records import Record
from jaxtrain_nb.protocol.typed import from_json


def event_of(source, seq, kind, time, rank, attempt, data):
    return Event(source, seq, time, rank, attempt, from_json(Record.kinds[kind], data))
