"""Times in the names of files."""

import datetime as dt

import numpy as np
import pytest

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tags import time_in_name
from stac_hsi_ae.sources.item_extent import item_time


def utc(text):
    return dt.datetime.fromisoformat(text).replace(tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("ang20160910t185702_rdn_v2n2_img", "2016-09-10T18:57:02"),
        ("AV320231008t201402_000_L2A_OE_f6d5005c_RFL_ORT.nc", "2023-10-08T20:14:02"),
        ("f180522t01p00r07rdn_e_sc01_ort_img", "2018-05-22"),
        ("f970619t01p02_r02_sc01.a.rfl", "1997-06-19"),
        ("EMIT_L2A_RFL_001_20220827T060753_2223904_013", "2022-08-27T06:07:53"),
        ("ENMAP01-____L2A-DT0000001280_20220627T104548Z_012_V010111_20230223T123718Z", "2022-06-27T10:45:48"),
        ("DESIS-HSI-L2A-DT0312_001-20190509T101010-V0210", "2019-05-09T10:10:10"),
        ("PRS_L2D_STD_20200627102358_20200627102402_0001", "2020-06-27T10:23:58"),
        ("PACE_OCI.20240423T184658.L2.OC_AOP.V2_0", "2024-04-23T18:46:58"),
        ("S2A_OPER_PRD_MSIL1C_PDMC_20160120T231452_R008_V20160103T103519", "2016-01-03T10:35:19"),
        ("EO1H0440342003171110PZ", "2003-06-20"),
        ("LC08_L1TP_044034_20200101_20200113_02_T1", "2020-01-01"),
        ("LC80440342014077LGN00", "2014-03-18"),
        ("HSHL1G_N353E1397_20210409012345_20220101000000", "2021-04-09T01:23:45"),
        ("GF5_AHSI_E116.12_N39.91_20191011_005123_L10000058961", "2019-10-11"),
        ("H2010123091530.L1B_ISS", "2010-05-03T09:15:30"),
        ("HLS.S30.T33UUU.2021124T091530.v2.0", "2021-05-04T09:15:30"),
        ("MOD021KM.A2021124.0915.061.2021124192011", "2021-05-04T09:15"),
        ("NEON_D17_SJER_DP1_20190326_181919_reflectance", "2019-03-26T18:19:19"),
        ("100040_bc_2017_11_01_18_19_20", "2017-11-01T18:19:20"),
        ("leaf_2021-05-04_09-15-30", "2021-05-04T09:15:30"),
        ("plot_VNIR_1800_SN00841_2019-06-05T101530_raw", "2019-06-05T10:15:30"),
        ("erie_2022-07-20_1539Z-l1b", "2022-07-20T15:39"),
        ("plot 20210504T091530+0200", "2021-05-04T07:15:30"),
        ("REFLECTANCE_2021-05-04_003", "2021-05-04"),
    ],
)
def test_a_name_gives_its_time(name, time):
    assert time_in_name(name) == utc(time)


@pytest.mark.parametrize(
    "name",
    [
        "NEON_D17_SJER_DP3_257000_4112000_reflectance",
        "sample_20200101",
        "barcode_20200101120000",
        "tile_12345678_123456",
        "9920200101_120000",
        "20200101_20200113",
        "ang20160231t185702",
        "ang20160910t256102",
        "29990101T000000",
        "19000101T000000",
        "EO1H0440342003366110PZ",
        "half180522t01p00",
    ],
)
def test_a_number_that_only_looks_like_a_time_gives_none(name):
    assert time_in_name(name) is None


def test_a_stated_time_goes_before_the_name():
    samples, stated, given = np.zeros((1, 1, 1), "uint8"), utc("2001-01-01"), utc("2002-02-02")
    named = ArrayScene(samples, name="ang20160910t185702")
    tagged = named.replace(meta=Metadata.plain(samples.shape, samples.dtype, datetime=stated))
    assert item_time(named, None, None) == (utc("2016-09-10T18:57:02"), "source")
    assert item_time(named, None, given) == (given, "option")
    assert item_time(tagged, None, given) == (stated, "source")
