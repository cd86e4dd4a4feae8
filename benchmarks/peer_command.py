"""SZ3 and SPERR as whole commands, with our own reader, writer and threads around them.

python -m benchmarks.peer_command sz3|sperr encode SOURCE FOLDER BOUND, or sz3|sperr decode FOLDER FILE
"""

import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np

from benchmarks import peers
from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.writers import write_scene


def chunks(scene):
    return scene.chunks()


class Stored(Scene):
    def __init__(self, peer, folder):
        head = json.loads((folder / "head.json").read_text())
        super().__init__(metadata_json.from_dict(head["meta"]))
        self.peer, self.folder, self.block_shape = peer, folder, tuple(head["block"])

    def _read(self, window, bands):
        data = (self.folder / f"{window.row_off}-{window.col_off}.bin").read_bytes()
        shape = len(bands), window.height, window.width
        if self.peer == "sz3":
            values = imagecodecs.sz3_decode(data, shape, np.float32)
        else:
            values = imagecodecs.sperr_decode(data).reshape(shape)
        return values if self.meta.dtype.kind == "f" else np.rint(values, out=values)


def encode(peer, source, folder, bound):
    scene, folder = open_file(source), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "head.json").write_text(
        json.dumps({"meta": metadata_json.to_dict(scene.meta), "block": scene.block_shape})
    )
    bound = float(bound) if scene.meta.dtype.kind == "f" else peers.float_bound(int(bound))

    def compress(window):
        data, _ = getattr(peers, peer)(scene.read(window).astype(np.float32, copy=False), bound)
        (folder / f"{window.row_off}-{window.col_off}.bin").write_bytes(data)

    list(map_threads(compress, chunks(scene)))


def decode(peer, folder, output):
    with storage.staged(output, overwrite=True) as staged:
        write_scene(Stored(peer, Path(folder)), staged)


if __name__ == "__main__":
    {"encode": encode, "decode": decode}[sys.argv[2]](sys.argv[1], *sys.argv[3:])
