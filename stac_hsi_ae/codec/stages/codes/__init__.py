"""The code stage, which puts the network's codes through the entropy coder. docs/format-codes.md specifies it.

``stage`` is its interface. ``context`` predicts a row of one code, ``search`` quantises it, and ``scan`` does that
for every row of a tile. Throughout, a code's *value* counts half steps of the trellis-coded quantiser.
"""
