"""The units in which the predictor counts, and the layout of its parameters. ``scan`` explains the words."""

from stac_hsi_ae.codec.lattice import LEVEL_LIMIT

# Bases, predictions and errors count sixteenths of a level.
SUBLEVEL_BITS = 4
BASE_LIMIT = LEVEL_LIMIT << SUBLEVEL_BITS
# Taps count 64ths, so a sum of errors times taps counts 1024ths of a level.
TAP_BITS = 6
CENTRE_BITS = SUBLEVEL_BITS + TAP_BITS
HALF_LEVEL = 1 << (CENTRE_BITS - 1)  # in those 1024ths; it is added so that the shift rounds to nearest
# The factor that a gain stands for counts 2 ** -16.
GAIN_BITS = 16
# An error is shifted up by this, and then down by its plane's shift, so that small errors can grow too.
INNOVATION_BITS = 8
# Innovations and their weights are multiplied as int16.
INT16_MAX = 32767
# The running mean of a column's errors moves an eighth of the way to each new row.
COLUMN_MEAN_BITS = 3

# The columns of a plane's parameters.
STEP = 0  # the quantiser's step in levels, before any rise
SHIFT = 1  # brings the plane's innovations to a size that all planes share
GAIN = 2  # brings the weighted sum of earlier innovations to the plane's own size
TAPS = 3  # from here on: west, two west, north, north-west, north-east, two north, and the column's mean
N_TAPS = 7
N_WEST_TAPS = 2
N_PARAMETERS = TAPS + N_TAPS
