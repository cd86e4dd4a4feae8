"""What must hold on every kind of Spark session. A subclass supplies the fixture ``spark``."""

import threading
from functools import partial

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from stac_hsi_ae import DamagedError, RemoteError, SparkAutoencoder, SparkPCA, pixel_dataframe, train
from stac_hsi_ae.engine import ThreadEngine, open_engine
from stac_hsi_ae.model.network import Network, loss_and_gradient
from stac_hsi_ae.model.training import fit_pixels
from tests.support.scenes import counts
from tests.support.spectra import QUICK, pixels_of


class PicklingThread:
    """An item that arrives as the id of the thread that pickled it."""

    def __reduce__(self):
        return int, (threading.get_ident(),)


class OnAnySession:
    def test_items_are_pickled_on_the_thread_that_may_change_them(self, spark):
        with open_engine() as engine:
            assert set(engine.map(int, [PicklingThread()] * 2)) == {threading.get_ident()}

    def test_map_keeps_the_order_and_passes_on_errors(self, spark):
        def task(item):
            if item == 5:
                raise DamagedError("tile 5 of 'é'\nis damaged")
            if item == 6:
                raise RemoteError("the server refused")
            return np.arange(item)

        with open_engine() as engine:
            assert engine.name.startswith("spark") and engine.parallelism == 2
            assert list(map(len, engine.map(task, range(5)))) == [0, 1, 2, 3, 4]
            with pytest.raises(DamagedError, match=r"^tile 5 of 'é'\nis damaged$"):
                list(engine.map(task, [5]))
            with pytest.raises(RemoteError, match=r"^the server refused$"):
                list(engine.map(task, [6]))

    @pytest.mark.parametrize("partitions", [1, 3, 17])
    def test_loss_and_gradient_are_those_of_threads_for_any_partition_count(self, spark, partitions):
        rng = np.random.default_rng(0)
        network = Network(6, 4, 2, 8, residual=True)
        objective = partial(loss_and_gradient, network, rng.normal(size=network.size))
        pixels = rng.normal(size=(6, 3000)).astype(np.float32)
        totals = []
        for engine, count in ((ThreadEngine(), 2), (open_engine(), partitions)):
            parts = [[part] for part in np.array_split(pixels, count, axis=1)]
            with engine as opened, opened.distribute(lambda part: [part], parts) as blocks:
                totals.append(blocks.sum(objective))
        assert opened.name.startswith("spark")
        np.testing.assert_allclose(totals[1], totals[0], atol=1e-5 * np.abs(totals[0]).max())

    @pytest.mark.parametrize("scaling", [None, "noise"])
    def test_train_gives_the_result_of_threads(self, spark, scene, scaling):
        path, data = scene
        result = train(path, components=2, scaling=scaling, **QUICK)
        expected = fit_pixels(pixels_of(data), nodata=-9999, n_components=2, scaling=scaling, **QUICK)
        assert result.scale == pytest.approx(expected.scale)
        assert result.parameters["engine"].startswith("spark") and result.parameters["partitions"] == 2
        assert result.loss_curve == pytest.approx(expected.loss_curve, rel=1e-3)

    def test_training_for_rate_gives_the_result_of_threads(self, spark):
        cube = counts(12, 70, 90)
        options = {"rmse": 40, "hidden": 4, "warmup_steps": 20, "max_iter": 3}
        result = train(cube, **options)
        expected = fit_pixels(pixels_of(cube), width=90, **options)
        assert result.parameters["engine"].startswith("spark") and result.n_iter == 3
        assert result.bits_curve == pytest.approx(expected.bits_curve, rel=1e-3)
        assert result.loss_curve == pytest.approx(expected.loss_curve, rel=1e-3)

    def test_the_pca_pipeline_fits_transforms_and_inverts_a_pixel_dataframe(self, spark, scene):
        path, data = scene
        frame = pixel_dataframe(path)
        pipeline = make_pipeline(SparkPCA(8), SparkAutoencoder(2, **QUICK | {"max_iter": 2})).fit(frame)
        table = pipeline.inverse_transform(pipeline.transform(frame)).toArrow().to_pydict()
        assert list(table) == ["scene", "row", "column", "features"] and set(table["scene"]) == {"field"}
        assert len(set(zip(table["row"], table["column"], strict=True))) == len(table["row"]) == 70 * 140

        pixels = np.where(data == -9999, np.nan, data)[:, table["row"], table["column"]].T
        expected = pipeline.inverse_transform(pipeline.transform(pixels))
        np.testing.assert_allclose(table["features"], expected, rtol=1e-9)
        reference = PCA(8).fit(np.delete(pixels, 3, axis=1))
        np.testing.assert_allclose(pipeline[0].explained_variance_, reference.explained_variance_, rtol=1e-6)
        assert pipeline[1].test_mse_ < 0.5 * pipeline[1].pca_mse_
