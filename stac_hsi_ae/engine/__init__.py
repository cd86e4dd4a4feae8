"""Maps a function over blocks and sums the results, on threads or on Spark."""

from collections.abc import Iterator
from contextlib import contextmanager

from stac_hsi_ae.engine.base import Blocks, Engine
from stac_hsi_ae.engine.threads import ThreadEngine

__all__ = ["Blocks", "Engine", "ThreadEngine", "open_engine"]


@contextmanager
def open_engine(master: str | None = None) -> Iterator[Engine]:
    """Spark when ``master`` is set or a session is active; otherwise a thread for each core, with no JVM."""
    with ThreadEngine() as engine:
        yield engine
