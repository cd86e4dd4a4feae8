"""Finding or starting a Spark session. One that was found is never stopped or reconfigured."""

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
from typing import TYPE_CHECKING, Any

from stac_hsi_ae.errors import HsiAeError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

NO_JAVA = (
    "Spark needs Java 17 or later and none was found: install it with `apt install default-jre-headless`, "
    "`brew install openjdk@17` or `conda install -c conda-forge openjdk=17`"
)
_MASTER = re.compile(r"local(\[(\*|[1-9]\d*)(,\s*\d+)?\])?|local-cluster\[.+\]|yarn|(spark|k8s|sc)://.+")
_LOCAL_SETTINGS = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
# A SparkContext sets these environment variables when it starts, and does not remove them when it stops.
_SET_BY_SPARK = ("SPARK_AUTH_SOCKET_TIMEOUT", "SPARK_BUFFER_SIZE")


def has_java() -> bool:
    """Look for Java where Spark does: in JAVA_HOME if that is set, and otherwise on PATH."""
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None) is not None


def is_local(master: str) -> bool:
    """Tell whether a master is Spark's local mode, whose executors run inside the driver's JVM."""
    return master == "local" or master.startswith("local[")


def is_connect(session: "SparkSession") -> bool:
    """Tell whether a session is a client of Spark Connect, without importing its optional libraries."""
    return type(session).__module__.startswith("pyspark.sql.connect")


def active_session() -> "SparkSession | None":
    """Find the session that is running in this process, if there is one."""
    # A session can only exist in a process that has imported pyspark.
    if "pyspark" not in sys.modules:
        return None
    from pyspark import SparkContext, TaskContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    if TaskContext.get() is not None:  # this is an executor
        return None
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        # No public call finds a context that has no session without starting one where there is none.
        context = SparkContext._active_spark_context
        return SparkSession(context) if context else None


def spark_is_active() -> bool:
    """Tell whether this process has a session or a context, or was started by spark-submit."""
    return _is_submitted() or active_session() is not None


@contextmanager
def spark_session(
    master: str | None = None, settings: dict[str, str] | None = None
) -> Iterator["SparkSession"]:
    """Yield the running session if there is one, and otherwise a new one that is stopped on leaving.

    Parameters
    ----------
    master : str, optional
        Where to start the session. By default Spark's own configuration decides.
    settings : dict, optional
        Spark properties. They apply only to a classic session that is started here.
    """
    if master is not None and not (isinstance(master, str) and _MASTER.fullmatch(master)):
        raise HsiAeError(
            "the master must be local[*], local[N], spark://HOST:PORT, sc://HOST, yarn or k8s://URL"
        )
    running = active_session()
    if running is not None:
        _warn_if_elsewhere(running, master)
        yield running
    elif master is not None and master.startswith("sc://"):
        with _connect_session(master) as session:
            yield session
    else:
        with _classic_session(master, settings or {}) as session:
            yield session


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for the length of the block. Spark takes some settings from nowhere else."""
    with _restoring_variables(*variables):
        os.environ.update(variables)
        yield


@contextmanager
def quiet_pyspark() -> Iterator[None]:
    """Silence PySpark's warning about pandas 3, since nothing here passes through pandas."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*pandas.*", category=FutureWarning)
        yield


def _is_submitted() -> bool:
    """Tell whether spark-submit started this process, and so owns the JVM and its configuration."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _warn_if_elsewhere(session: "SparkSession", master: str | None) -> None:
    if master is None:
        return
    if is_connect(session):
        place, is_same = "Spark Connect", master.startswith("sc://")
    else:
        place = str(session.sparkContext.master)
        is_same = master.startswith(place)
    if not is_same:
        warnings.warn(
            f"a Spark session on {place} is active, so it is used and master is ignored", stacklevel=1
        )


@contextmanager
def _connect_session(url: str) -> Iterator[Any]:
    try:
        with quiet_pyspark():
            from pyspark.sql.connect.session import SparkSession
    except ImportError as error:
        raise HsiAeError(f"Spark Connect needs `pip install 'pyspark[connect]'`: {error}") from error
    from pyspark.errors import PySparkException

    # The builder in pyspark.sql sets this variable for good, after which no classic session can start.
    with environment(SPARK_CONNECT_MODE_ENABLED="1"), ExitStack() as stack:
        try:
            session = SparkSession.builder.remote(url).create()
            stack.callback(session.stop)
            # The client's own policy retries for ten minutes; a first contact should fail sooner.
            policies = session.client.get_retry_policies()
            session.client.set_retry_policies([])
            session.version  # noqa: B018 (asks the server)
            session.client.set_retry_policies(policies)
        except (PySparkException, ValueError):
            # What follows the host can hold a token.
            host = re.split("[/;]", url.removeprefix("sc://"))[0]
            raise HsiAeError(f"no Spark Connect server accepted the connection to sc://{host}") from None
        yield session


@contextmanager
def _classic_session(master: str | None, settings: dict[str, str]) -> Iterator["SparkSession"]:
    if not _is_submitted() and not has_java():
        raise HsiAeError(NO_JAVA)
    from py4j.protocol import Py4JJavaError
    from pyspark import SparkFiles
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    builder = SparkSession.Builder().config(map=dict(settings))
    variables = {}
    if master is not None:
        builder = builder.master(master)
    if not _is_submitted():
        builder = builder.appName("stac-hsi-ae").config("spark.ui.showConsoleProgress", "false")
        if "SPARK_CONF_DIR" not in os.environ:
            variables["LOG4J_CONFIGURATION_FILE"] = str(Path(__file__).with_name("log4j2.properties"))
    if master is not None and is_local(master):
        builder = builder.config(map=dict(_LOCAL_SETTINGS))
        variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    unset_variables = {name: value for name, value in variables.items() if name not in os.environ}

    with _restoring_variables(*_SET_BY_SPARK), _ending_new_jvm(), _quiet_interrupts(), ExitStack() as stack:
        try:
            with environment(**unset_variables), quiet_pyspark(), _keeping_interrupt_handler():
                session = builder.getOrCreate()
        except Py4JJavaError as error:
            cause = str(error.java_exception.getMessage()).splitlines()[0]
            if "stopped SparkContext" in cause:
                cause = "no master accepted the application"
            raise HsiAeError(f"Spark did not start on {master}: {cause}") from error
        except PySparkException as error:
            raise HsiAeError(
                f"Spark did not start on {master} (it needs Java 17 or later): {error}"
            ) from error
        stack.callback(_remove_from_path, SparkFiles.getRootDirectory())
        stack.callback(session.stop)
        yield session


@contextmanager
def _restoring_variables(*names: str) -> Iterator[None]:
    previous = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _remove_from_path(folder: str) -> None:
    """Take out of ``sys.path`` the folder that a SparkContext put there."""
    sys.path[:] = [entry for entry in sys.path if entry != folder]


@contextmanager
def _keeping_interrupt_handler() -> Iterator[None]:
    """Undo Spark's handler of Ctrl-C, which prints tracebacks and fails once its context has stopped."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _quiet_interrupts() -> Iterator[None]:
    """Keep Py4J from logging Ctrl-C as an error before it passes it on."""

    def is_no_interrupt(record: logging.LogRecord) -> bool:
        return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)

    logging.root.addFilter(is_no_interrupt)
    try:
        yield
    finally:
        logging.root.removeFilter(is_no_interrupt)


@contextmanager
def _ending_new_jvm() -> Iterator[None]:
    """End a JVM that the block launches, since it would impose our settings on the user's next session.

    PySpark keeps its JVM until the process ends, and has no public way to stop or to forget it.
    """
    from pyspark import SparkContext

    is_ours = SparkContext._gateway is None and not _is_submitted()
    try:
        yield
    finally:
        gateway: Any = SparkContext._gateway
        if is_ours and gateway is not None:
            SparkContext._gateway = SparkContext._jvm = None
            gateway.shutdown()
            # The JVM exits, removing its temporary files, when its input closes.
            gateway.proc.communicate()
