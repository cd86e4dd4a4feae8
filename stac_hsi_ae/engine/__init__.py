"""Maps a function over blocks and sums the results, on threads or on Spark. Alone imports pyspark."""

from collections.abc import Iterator
from contextlib import contextmanager

from stac_hsi_ae.engine.base import Blocks, Engine
from stac_hsi_ae.engine.session import NO_JAVA, has_java, spark_is_active, spark_session
from stac_hsi_ae.engine.threads import ThreadEngine

__all__ = ["NO_JAVA", "Blocks", "Engine", "ThreadEngine", "has_java", "open_engine"]


@contextmanager
def open_engine(master: str | None = None) -> Iterator[Engine]:
    """Spark when ``master`` is set or a session is active; otherwise a thread for each core, with no JVM."""
    if master is None and not spark_is_active():
        with ThreadEngine() as engine:
            yield engine
        return
    with spark_session(master) as session:
        from stac_hsi_ae.engine.frames import session_engine

        yield session_engine(session)
