import os
import signal
import sys

import numpy as np
import pyarrow as pa
import pytest

from stac_hsi_ae import HsiAeError, SparkAutoencoder, SparkPCA, pixel_dataframe, train
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.engine.session import spark_is_active, spark_session
from stac_hsi_ae.model.training import fit_pixels
from tests.engine.contract import OnAnySession
from tests.support.spectra import QUICK, curved, curved_cube

pytestmark = pytest.mark.spark


def test_master_starts_a_session_that_leaves_no_trace():
    from pyspark import SparkContext

    def state():
        return dict(os.environ), list(sys.path), signal.getsignal(signal.SIGINT), SparkContext._gateway

    before = state()
    model = SparkAutoencoder(2, master="local[2]", **QUICK).fit(curved())
    assert model.result_.parameters["engine"] == "spark"
    assert model.model_.to_bytes() == fit_pixels(curved(), n_components=2, **QUICK).model.to_bytes()
    assert state() == before
    assert not spark_is_active()


def test_pixel_dataframe_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="variabel"):
        pixel_dataframe(curved_cube(), variabel="cube")


def test_pixel_dataframe_asks_for_a_session():
    with pytest.raises(HsiAeError, match="needs a Spark session"):
        pixel_dataframe(curved_cube())


class TestLocalSession(OnAnySession):
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls):
        with spark_session("local[2]") as session:
            yield session

    def test_a_users_session_is_used_and_left_as_it_was(self, spark):
        def state():
            context = spark.sparkContext
            cached = context._jsc.getPersistentRDDs().size()
            return spark.conf.getAll, context.getConf().getAll(), context.listFiles, cached

        before = state()
        with pytest.warns(UserWarning, match=r"local\[2\] is active"):
            result = train(curved_cube(), components=2, master="local[7]", **QUICK)
        assert (result.parameters["parallelism"], state(), spark.range(3).count()) == (2, before, 3)

    def test_large_items_and_functions_travel_as_broadcasts(self, spark, monkeypatch):
        monkeypatch.setattr("stac_hsi_ae.engine.spark._PACK_BYTES", 1000)
        table = np.arange(300_000)
        with open_engine() as engine:
            assert list(engine.map(lambda index: table[index], [5, 299_999])) == [5, 299_999]
            parts = [np.split(table[:600], 6), [table[600:]]]
            with engine.distribute(lambda part: [part], parts) as blocks:
                assert blocks.sum(np.ndarray.tolist) == table.tolist()

    def test_numeric_columns_are_bands_and_others_are_carried_along(self, spark):
        pixels = np.rint(curved(400, bands=6))
        columns = {f"{400 + band}.5 `nm`": values for band, values in enumerate(pixels.T)}
        frame = spark.createDataFrame(pa.table({"plot": [f"p{n}" for n in range(400)], **columns}))
        model = SparkPCA(2).fit(frame)
        codes = model.transform(frame)
        assert codes.columns == ["plot", "sparkpca0", "sparkpca1"]
        again = model.inverse_transform(codes).toArrow()
        assert again.column_names == frame.columns and again["plot"][399].as_py() == "p399"
        errors = np.column_stack(again.columns[1:]) - pixels
        assert model.score(frame) == pytest.approx(-np.mean(errors**2))
        with pytest.raises(HsiAeError, match="not those that were fitted"):
            model.transform(frame.toDF("plot", *frame.columns[:0:-1]))

    def test_ml_vectors_stay_vectors(self, spark):
        from pyspark.ml.linalg import Vectors

        pixels = curved(50, bands=6)
        frame = spark.createDataFrame(
            [(n, Vectors.dense(row)) for n, row in enumerate(pixels)], ["id", "spectrum"]
        )
        model = SparkPCA(2).fit(pixels)
        codes = [row.spectrum.toArray() for row in model.transform(frame).orderBy("id").collect()]
        np.testing.assert_allclose(codes, model.transform(pixels))

    def test_mllibs_kmeans_accepts_the_codes_of_arrays(self, spark):
        from pyspark.ml.clustering import KMeans

        pixels = curved(40, bands=6) + np.arange(40)[:, None] % 2 * 5000
        frame = spark.createDataFrame(pa.table({"features": pixels.tolist()}))
        codes = SparkAutoencoder(2, hidden=0).fit(pixels).transform(frame).localCheckpoint()
        rows = KMeans(k=2, maxIter=1, seed=0).fit(codes).transform(codes).collect()
        assert [row.prediction for row in rows] in ([0, 1] * 20, [1, 0] * 20)
        assert isinstance(rows[0].features, list)

    def test_the_ml_stage_saves_and_loads_in_a_pipeline(self, spark, tmp_path):
        from pyspark.ml import Pipeline, PipelineModel
        from pyspark.ml.clustering import KMeans

        from stac_hsi_ae.ml import Autoencoder

        pixels = curved(200, bands=6) + np.arange(200)[:, None] % 2 * 5000
        frame = spark.createDataFrame(pa.table({"spectrum": pixels.tolist()}))
        noise = np.arange(1.0, 7.0)
        stage = Autoencoder(k=2, inputCol="spectrum", scaling=noise, hidden=4, maxIter=1)
        Pipeline(stages=[stage]).save(str(tmp_path / "unfitted"))
        fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(frame)
        fitted.save(str(tmp_path / "fitted"))
        loaded = PipelineModel.load(str(tmp_path / "fitted"))

        coded, model = loaded.transform(frame).localCheckpoint(), fitted.stages[0].model
        rows = KMeans(k=2, featuresCol="codes", maxIter=1, seed=0).fit(coded).transform(coded).collect()
        assert list(rows[0].asDict()) == ["spectrum", "codes", "prediction"]
        assert [row.prediction for row in rows] in ([0, 1] * 100, [1, 0] * 100)
        np.testing.assert_array_equal([row.spectrum for row in rows], pixels)
        codes = np.array([row.codes.toArray() for row in rows])
        np.testing.assert_allclose(codes, model.transform(pixels))
        assert codes[:, 0].std() == pytest.approx(2500 * np.linalg.norm(1 / noise), rel=0.05)
        assert (loaded.stages[0].getK(), len(model.decoder.hidden_bias)) == (2, 4)

    def test_the_ml_stage_takes_vectors_and_keeps_the_other_columns(self, spark):
        from pyspark.ml.linalg import Vectors

        from stac_hsi_ae.ml import Autoencoder, AutoencoderModel

        pixels = [Vectors.dense(1, 2, 3), Vectors.sparse(3, {1: 5}), Vectors.dense(4, 0, 1)]
        frame = spark.createDataFrame(list(enumerate(pixels)), ["label", "features"])
        frame = frame.withMetadata("label", {"names": "abc"})
        fitted = Autoencoder(hidden=0).setOutputCol("z").fit(frame)
        result = AutoencoderModel(fitted.model).transform(frame)
        rows = result.collect()
        assert (
            result.schema["label"].metadata == {"names": "abc"} and [row.features for row in rows] == pixels
        )
        again = fitted.model.inverse_transform(np.array([row.codes for row in rows]))
        np.testing.assert_allclose(again, [pixel.toArray() for pixel in pixels], atol=1e-5)
        assert fitted.getK() == 3
        assert fitted.transform(spark.createDataFrame([(None,)], "features array<int>")).first().z is None
        with pytest.raises(HsiAeError, match="already has a column Label"):
            Autoencoder(outputCol="Label").fit(frame)
        with pytest.raises(HsiAeError, match="must hold vectors or arrays of numbers, not bigint"):
            Autoencoder(inputCol="label").fit(frame)

    def test_nulls_are_missing_and_rows_of_other_lengths_are_refused(self, spark):
        rows = [([1.0, 2.0],), (None,), ([2.0, None],), ([3.0, 6.0],)]
        frame = spark.createDataFrame(rows, "x array<double>")
        model = SparkPCA(1).fit(frame)
        codes = [row.x for row in model.transform(frame).collect()]
        assert (model.n_samples_, codes[1]) == (3, None) and codes[0] < codes[2] < codes[3]
        with pytest.raises(HsiAeError, match="bands"):
            model.fit(spark.createDataFrame([*rows, ([1.0],)], "x array<double>"))
        with pytest.raises(HsiAeError, match="no numeric column"):
            model.fit(spark.createDataFrame([("a",)], "x string"))
