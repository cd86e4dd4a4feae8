import json

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, encode
from tests.support.commands import command
from tests.support.scenes import numbered_cube


def test_python_callers_get_arguments_and_the_command_line_gets_flags(tmp_path):
    np.save(tmp_path / "x.npy", numbered_cube())
    with pytest.raises(HsiAeError, match="pass `axes='row,column,band'` for 9 bands"):
        encode(tmp_path / "x.npy", tmp_path / "out")
    result = command("encode", tmp_path / "x.npy", "-o", tmp_path / "out", "--json", status=1)
    assert "pass --axes row,column,band for 9 bands" in result.stderr
    assert "pass --axes row,column,band for 9 bands" in json.loads(result.stdout)["scenes"][0]["error"]


def test_a_switch_becomes_a_bare_flag(archive, tmp_path):
    (tmp_path / "x.tif").touch()
    assert "pass --overwrite to replace" in command("decode", archive.item, "-o", tmp_path / "x.tif").stderr


def test_a_name_in_backticks_that_is_no_option_stays_as_it_is(tmp_path):
    assert "`draft`.json does not exist" in command("info", tmp_path / "`draft`.json", status=1).stderr
