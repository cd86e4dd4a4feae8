"""What rounding to multiples of a step does, which most of the encoder's choices rest on."""

# Its errors spread evenly over one step, so their variance is the squared step divided by this.
STEP_SQUARED_PER_VARIANCE = 12
