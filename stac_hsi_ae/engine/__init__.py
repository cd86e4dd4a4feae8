"""Parallel maps and sums over blocks of data, on this machine's threads or on Spark."""

from stac_hsi_ae.engine.base import Blocks, Engine
from stac_hsi_ae.engine.choice import open_engine
from stac_hsi_ae.engine.session import NO_JAVA, has_java
from stac_hsi_ae.engine.threads import ThreadEngine

__all__ = ["NO_JAVA", "Blocks", "Engine", "ThreadEngine", "has_java", "open_engine"]
