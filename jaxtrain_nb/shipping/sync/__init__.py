"""Keeps two sets of Python objects equal: the notebook's and a rank's, or a rank's and its successor's.

The unit is the object, not the name. Each side has a `table` of the objects that have crossed, under
numbers that both sides share. A `scan` compares each object's own contents (`kinds`) with what they
were, and notes the entries that differ. A `delivery` sends those, with any new objects, and `merging`
applies them in place. An entry counts as sent only when the other side has confirmed it.

A job's bundle is a delivery to an empty table. A pull, a rescue and a pause are `snapshots`: files with
one delivery for each variable.
"""
