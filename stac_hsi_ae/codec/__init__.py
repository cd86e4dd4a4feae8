"""Arrays to bytes and back, in the frozen format that docs/format.md specifies.

Start at ``tile``, which codes one tile under its scene's ``plan``. The encoder's choices are in ``fit``, which no
other module here imports. These words mean the same throughout:

level
    A sample as a small integer. The ``lattice`` converts between the two.
base
    The estimate of a level that the codes and the transform stage give.
score
    The coordinate, on one principal axis, of what the codes miss at a pixel.
plane
    One image of integers: a band of levels, or an axis of scores.
index
    What a stage stores of a sample or score: its distance from its prediction, in steps of the quantiser.
repeat
    A pixel that is identical to an earlier one of its tile, and is stored as the distance back to it.
held, patched
    Samples that are stored bit for bit: those that no stage can code, and those left beyond their bound.
limits
    A floor and a ceiling for each band of a tile. Where they are stored, decoded samples are clipped to them.
skipped
    Held, or part of a repeat. The stages spend no bits on such a sample.
"""
