import socket
import time

import pytest

from stac_hsi_ae import HsiAeError, SparkAutoencoder, encode, restore, train, verify
from stac_hsi_ae.engine.session import environment, spark_is_active, spark_session
from stac_hsi_ae.engine.standalone import free_port, spark_process, spark_script
from stac_hsi_ae.model.training import fit_pixels
from tests.engine.contract import OnAnySession
from tests.support.scenes import counts, write_tif
from tests.support.spectra import QUICK, curved, curved_cube

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def server(bare_python, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("connect") / "server.log"
    command = [
        *(spark_script("spark-submit"), "--master", "local[2]", "--conf", "spark.ui.enabled=false"),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
    with environment(PYSPARK_PYTHON=bare_python), spark_process(command, log) as process:
        while True:
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"


def test_master_connects_for_one_fit(server):
    options = QUICK | {"n_components": 2, "max_iter": 2}
    model = SparkAutoencoder(master=server, **options).fit(curved())
    assert model.result_.parameters["engine"] == "spark-connect" and not spark_is_active()
    assert model.model_.to_bytes() == fit_pixels(curved(), **options).model.to_bytes()


def test_a_server_that_is_not_there_gets_a_message_without_the_token():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(HsiAeError, match=r"connection to sc://127\.0\.0\.1:\d+$"):
            train(curved_cube(), master=f"sc://127.0.0.1:{closed.getsockname()[1]}/;token=secret")
    assert not spark_is_active()


class TestSparkConnect(OnAnySession):
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls, server):
        with spark_session(server) as session:
            yield session


def test_executors_encode_verify_and_restore_an_archive(server, tmp_path):
    sources, archive = tmp_path / "sources", tmp_path / "archive"
    sources.mkdir()
    originals = [write_tif(sources / f"{rows}.tif", counts(20, rows, 16)) for rows in (12, 14, 16)]
    encode(sources, archive, lossless=True, master=server)
    verdicts = verify(archive, source=sources, master=server)
    assert [verdict.removable for verdict in verdicts] == [[str(original)] for original in originals]
    restore(archive, tmp_path / "again", master=server)
    for original in originals:
        assert (tmp_path / "again" / original.name).read_bytes() == original.read_bytes()
