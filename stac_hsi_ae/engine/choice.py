"""The choice among the engines. Those on Spark are imported only once they are chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stac_hsi_ae.engine.base import Engine
from stac_hsi_ae.engine.session import is_connect, quiet_pyspark, spark_is_active, spark_session
from stac_hsi_ae.engine.threads import ThreadEngine

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from stac_hsi_ae.engine.spark import SparkEngine


@contextmanager
def open_engine(master: str | None = None) -> Iterator[Engine]:
    """Open Spark if ``master`` is set or a session is active, and otherwise threads, which need no JVM."""
    if master is None and not spark_is_active():
        with ThreadEngine() as engine:
            yield engine
    else:
        with spark_session(master) as session:
            yield session_engine(session)


def session_engine(session: "SparkSession") -> "SparkEngine":
    """Make the engine that suits a classic or a Spark Connect session."""
    if is_connect(session):
        with quiet_pyspark():
            from stac_hsi_ae.engine.connect import ConnectEngine

        return ConnectEngine(session)
    from stac_hsi_ae.engine.classic import ClassicEngine

    return ClassicEngine(session)
