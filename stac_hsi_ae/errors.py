"""The errors whose messages are written for users.

A message names an argument as Python spells it, between backticks: `overwrite=True`, `axes='bil'`, `bands`.
The command line shows these as its flags.
"""


class HsiAeError(ValueError):
    """Input or a request that is refused. The message names the cause and, where there is one, the fix."""


class DamagedError(HsiAeError):
    """Stored bytes that are not what was written."""


class RemoteError(HsiAeError):
    """A server that refused or could not be reached, which says nothing about the stored bytes."""
