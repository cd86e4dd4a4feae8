import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import stac_hsi_ae
from stac_hsi_ae import HsiAeError, encode, open_scene, restore, train, verify
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.engine.session import spark_session
from stac_hsi_ae.engine.standalone import spark_process, spark_script, standalone_cluster
from stac_hsi_ae.model import descent
from tests.engine.contract import OnAnySession
from tests.support.scenes import small_cube, write_source
from tests.support.spectra import QUICK

pytestmark = pytest.mark.spark
BOTH_WORKERS = {"spark.cores.max": "2", "spark.scheduler.minRegisteredResourcesRatio": "1"}


@pytest.fixture(scope="module")
def cluster(bare_python):
    with standalone_cluster(2, python=bare_python) as started:
        yield started


class TestStandaloneCluster(OnAnySession):
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls, cluster):
        with spark_session(cluster.url, BOTH_WORKERS) as session:
            yield session

    def test_executors_run_a_shipped_copy_and_name_a_library_that_they_lack(self, spark):
        with open_engine() as engine:
            [shipped] = engine.map(lambda name: __import__(name).__file__, ["stac_hsi_ae"])
            assert shipped != stac_hsi_ae.__file__ and ".zip" not in shipped
            with pytest.raises(HsiAeError, match="executors' Python lacks no_such_library"):
                list(engine.map(__import__, ["no_such_library"]))

    def test_encode_runs_on_the_executors_which_keep_its_compiled_code(self, spark, scene, tmp_path):
        path, data = scene
        tracker = spark.sparkContext.statusTracker()
        jobs = max(tracker.getJobIdsForGroup(), default=0)
        encode(path, tmp_path, lossless=True)
        assert max(tracker.getJobIdsForGroup()) > jobs + 1
        np.testing.assert_array_equal(open_scene(tmp_path).read(), data)
        with open_engine() as engine:
            [shipped] = engine.map(lambda name: __import__(name).__file__, ["stac_hsi_ae"])
        assert list(Path(shipped).parent.rglob("*.nbi"))

    def test_executors_store_verify_and_restore_only_in_the_drivers_folders(
        self, spark, cluster, tmp_path, monkeypatch, caplog
    ):
        monkeypatch.chdir(tmp_path)
        sources = [write_source(tmp_path / f"source/{seed}.tif", small_cube(seed)) for seed in range(2)]
        encode("source", "archive", lossless=True)
        assert "pass through the driver" not in caplog.text
        verdicts = verify("archive", source="source", master=cluster.url)
        assert verdicts == verify("archive", source="source")
        assert [verdict.removable for verdict in verdicts] == [[str(source)] for source in sources]
        restore("archive", "out", master=cluster.url)
        assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {
            source.name: source.read_bytes() for source in sources
        }
        if sys.platform == "linux":
            own = "/proc/self/cwd"  # This is another folder for each process.
            with pytest.raises(HsiAeError, match=f"does not see the driver's {own}/source"):
                verify("archive", source=f"{own}/source", master=cluster.url)
            with pytest.raises(HsiAeError, match=f"does not see the driver's {own}/other"):
                restore("archive", f"{own}/other", master=cluster.url)

    def test_killing_an_executor_in_mid_training_changes_no_bit(self, spark, cluster, scene, monkeypatch):
        options = QUICK | {"components": 2, "tol": 0}
        undisturbed = train(scene[0], **options)
        calls, advance = [], descent.advance
        # A worker can have other children than its executor.
        worker = cluster.workers[0]
        children = [
            child for child in psutil.process_iter(["ppid", "cmdline"]) if child.info["ppid"] == worker.pid
        ]
        executors = [child for child in children if "--executor-id" in (child.info["cmdline"] or ())]

        def disturbed(*arguments):
            calls.append(None)
            if len(calls) == 3:
                for executor in executors:
                    executor.kill()
            return advance(*arguments)

        monkeypatch.setattr(descent, "advance", disturbed)
        result = train(scene[0], **options)
        assert executors and not any(executor.is_running() for executor in executors)
        assert (result.model.to_bytes(), result.loss_curve) == (
            undisturbed.model.to_bytes(),
            undisturbed.loss_curve,
        )


def test_a_driver_killed_under_spark_submit_resumes_from_its_checkpoint(cluster, scene, tmp_path):
    (script := tmp_path / "job.py").write_text(
        "from stac_hsi_ae.cli import main\nfrom stac_hsi_ae.model import checkpoint\n\n"
        "checkpoint.INTERVAL_SECONDS = 0\nmain()\n"
    )
    model, checkpoint = tmp_path / "model.npz", tmp_path / "model.npz.checkpoint"
    command = [
        *(spark_script("spark-submit"), "--master", cluster.url),
        *("--conf", f"spark.pyspark.driver.python={sys.executable}", "--conf", "spark.ui.enabled=false"),
        *(
            script,
            "train",
            scene[0],
            "-o",
            model,
            "--components=2",
            "--hidden=16",
            "--max-iter=10",
            "--tol=0",
        ),
    ]
    with spark_process(list(map(str, command)), tmp_path / "first.log") as driver:
        while not checkpoint.exists():
            assert driver.poll() is None, (tmp_path / "first.log").read_text()
            time.sleep(0.02)
    assert not model.exists()

    # Only a run that resumes can finish without the warm-up.
    script.write_text("import stac_hsi_ae.model.training as t\n\ndel t.warm_up\n" + script.read_text())
    output = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True).stdout
    assert "in 10 iterations" in output and "on spark" in output and not checkpoint.exists()
    assert stac_hsi_ae.load_model(model).n_components_ == 2
