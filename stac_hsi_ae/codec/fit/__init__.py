"""The encoder's choices. They may change in any release, since the decoder never repeats them."""
