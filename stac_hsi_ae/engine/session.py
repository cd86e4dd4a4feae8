"""Finds or starts a Spark session. One that was found is never stopped or reconfigured."""

import logging
import os
import re
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stac_hsi_ae.errors import HsiAeError

NO_JAVA = (
    "Spark needs Java 17 or later and none was found: install it with `apt install default-jre-headless`, "
    "`brew install openjdk@17` or `conda install -c conda-forge openjdk=17`"
)
_MASTER = re.compile(r"local(\[(\*|[1-9]\d*)(,\s*\d+)?\])?|local-cluster\[.+\]|yarn|(spark|k8s|sc)://.+")
_LOCAL_SETTINGS = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def has_java() -> bool:
    """Looks where Spark does: in JAVA_HOME if that is set, and otherwise on PATH."""
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None) is not None


def is_local(master: str) -> bool:
    return master == "local" or master.startswith("local[")


def is_connect(session: Any) -> bool:
    return type(session).__module__.startswith("pyspark.sql.connect")


def spark_is_active() -> bool:
    """Whether this process has a session or a context, or was started by spark-submit."""
    return _submitted() or _running_session() is not None


@contextmanager
def spark_session(master: str | None = None, settings: dict[str, str] | None = None) -> Iterator[Any]:
    """The running session if there is one, and otherwise one on ``master`` that is stopped on leaving.

    ``settings`` configure only a classic session that is started here.
    """
    if master is not None and not (isinstance(master, str) and _MASTER.fullmatch(master)):
        raise HsiAeError(
            "the master must be local[*], local[N], spark://HOST:PORT, sc://HOST, yarn or k8s://URL"
        )
    running = _running_session()
    if running is None:
        with (
            _connected(master)
            if master and master.startswith("sc://")
            else _started(master, settings or {}) as session
        ):
            yield session
        return
    theirs = "sc://" if is_connect(running) else running.sparkContext.master
    if master is not None and not master.startswith(theirs):
        where = "Spark Connect" if is_connect(running) else theirs
        warnings.warn(
            f"a Spark session on {where} is active, so it is used and master is ignored", stacklevel=1
        )
    yield running


def _submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _running_session() -> Any:
    # A session can only exist in a process that has imported pyspark.
    if "pyspark" not in sys.modules:
        return None
    from pyspark import SparkContext, TaskContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    if TaskContext.get() is not None:
        return None
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        context = SparkContext._active_spark_context
        return SparkSession(context) if context else None


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Spark takes some settings from the environment alone."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def quiet_pyspark() -> Iterator[None]:
    """PySpark warns of pandas 3, which nothing here passes through it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*pandas.*", category=FutureWarning)
        yield


@contextmanager
def _connected(url: str) -> Iterator[Any]:
    try:
        with quiet_pyspark():
            from pyspark.sql.connect.session import SparkSession
    except ImportError as error:
        raise HsiAeError(f"Spark Connect needs `pip install 'pyspark[connect]'`: {error}") from error
    from pyspark.errors import PySparkException

    # pyspark's public builder sets this variable for good, after which no classic session can start.
    with environment(SPARK_CONNECT_MODE_ENABLED="1"), ExitStack() as stack:
        try:
            session = SparkSession.builder.remote(url).create()
            stack.callback(session.stop)
            # The client's own policy retries for ten minutes; a first contact should fail sooner.
            patient = session.client.get_retry_policies()
            session.client.set_retry_policies([])
            session.version  # noqa: B018
            session.client.set_retry_policies(patient)
        except (PySparkException, ValueError):
            # What follows the host can hold a token.
            host = re.split("[/;]", url.removeprefix("sc://"))[0]
            raise HsiAeError(f"no Spark Connect server accepted the connection to sc://{host}") from None
        yield session


@contextmanager
def _started(master: str | None, settings: dict[str, str]) -> Iterator[Any]:
    if not _submitted() and not has_java():
        raise HsiAeError(NO_JAVA)
    from py4j.protocol import Py4JJavaError
    from pyspark import SparkContext
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    builder = SparkSession.Builder().config(map=dict(settings))
    variables = {}
    if master is not None:
        builder = builder.master(master)
    if not _submitted():
        builder = builder.appName("stac-hsi-ae").config("spark.ui.showConsoleProgress", "false")
        if "SPARK_CONF_DIR" not in os.environ:
            variables["LOG4J_CONFIGURATION_FILE"] = str(Path(__file__).with_name("log4j2.properties"))
    if master is not None and is_local(master):
        builder = builder.config(map=dict(_LOCAL_SETTINGS))
        variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}

    with ExitStack() as stack:
        if SparkContext._gateway is None and not _submitted():
            stack.callback(_end_jvm)
        logging.root.addFilter(_not_an_interrupt)
        stack.callback(logging.root.removeFilter, _not_an_interrupt)
        unset = {name: value for name, value in variables.items() if name not in os.environ}
        try:
            with environment(**unset), quiet_pyspark(), _own_interrupts():
                session = builder.getOrCreate()
        except Py4JJavaError as error:
            cause = str(error.java_exception.getMessage()).splitlines()[0]
            cause = "no master accepted the application" if "stopped SparkContext" in cause else cause
            raise HsiAeError(f"Spark did not start on {master}: {cause}") from error
        except PySparkException as error:
            raise HsiAeError(
                f"Spark did not start on {master} (it needs Java 17 or later): {error}"
            ) from error
        stack.callback(session.stop)
        yield session


@contextmanager
def _own_interrupts() -> Iterator[None]:
    """Spark installs a handler of Ctrl-C that prints tracebacks, and fails once its context has stopped."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _not_an_interrupt(record: logging.LogRecord) -> bool:
    """Py4J logs Ctrl-C as an error before passing it on."""
    return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)


def _end_jvm() -> None:
    """A JVM keeps the settings that it was launched with, and would impose ours on the next session."""
    from pyspark import SparkContext

    gateway: Any = SparkContext._gateway
    if gateway is not None:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        # It exits, removing its temporary files, when its input closes.
        gateway.proc.communicate()
