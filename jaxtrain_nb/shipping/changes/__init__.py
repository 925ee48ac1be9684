"""What a cell changed, from a rank back into the notebook.

A rank takes a `baseline` of the values that it was sent, and at the end `writing` stores the variables
that differ from it. Each goes whole, except for large parts that are as they came, and with the
`parts.Address` of every object in it that came from the notebook. `reading` loads a copy, and
`grafting` moves the copy's contents into the notebook's objects at those addresses.
"""
