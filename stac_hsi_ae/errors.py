"""The errors whose messages are written for users."""


class HsiAeError(ValueError):
    """Input or a request that is refused. The message names the cause and, where there is one, the fix."""


class DamagedError(HsiAeError):
    """Stored bytes that are not what was written."""
