"""What a user sees while the inner loops compile."""

import importlib
import sys

from stac_hsi_ae.progress import note_once

KERNEL = "from stac_hsi_ae.kernel import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"


def test_a_terminal_is_told_of_compiling_once_and_not_on_a_later_run(tmp_path, capsys, monkeypatch):
    (tmp_path / "loops.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for notes in (1, 0):
        note_once.cache_clear()
        twice = importlib.reload(importlib.import_module("loops")).twice
        assert (twice(2), twice(1.5)) == (4, 3.0)
        assert capsys.readouterr().err.count("Compiling") == notes
