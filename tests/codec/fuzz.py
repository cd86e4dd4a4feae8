"""Feeds the parsers changed products whose checksums are right: python -m tests.codec.fuzz SEED COUNT

Only a clean refusal or the original samples may come out. Memory is capped, and the caller caps the time. It prints
how many changes of each section were refused.
"""

import hashlib
import json
import lzma
import resource
import sys
import tempfile
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.sections import Header
from tests.codec.golden.make import all_digests, hrefs_of, open_golden

EXTREMES = (b"0", b"-1", b"1e999", b"null", b"[]", b'"x"', b"4294967296", b"{}", b"0.5")
# The bytes before a list of parts, and their number: in a plan, a tile, a later group of bands, and all else.
_LAYOUTS = [(0, count) for count in (9, 8, 7, 6)] + [(12, count) for count in (9, 8, 7)] + [(8, 2)]
_LAYOUTS += [(0, count) for count in (5, 4, 3, 2)]
KINDS = {"residual": container.RESIDUAL, "model": container.MODEL, "exact": container.EXACT}


def scramble(data, rng):
    data, at = bytearray(data), int(rng.integers(len(data) + 1) * rng.random() ** rng.choice([0, 3]))
    span = int(rng.choice([1, 1, 2, 9]))
    new = [rng.bytes(span), b"\xff" * (span - 1) + b"\x7f", b"", bytes(span)][rng.integers(4)]
    data[at : at + rng.choice([len(new), 1, len(data)], p=[0.5, 0.45, 0.05])] = new
    return bytes(data)


def mutate(data, rng):
    """Change the innermost layer that can be found, and wrap it up again."""
    if rng.random() < 0.08:
        return scramble(data, rng)
    for skipped, count in _LAYOUTS:
        try:
            parts = packing.split(data[skipped:], count)
        except HsiAeError:
            continue
        chosen = rng.integers(count)
        parts[chosen] = mutate(parts[chosen], rng)
        return data[:skipped] + packing.join(parts)
    try:
        plain = lzma.decompress(data, lzma.FORMAT_RAW, filters=packing._LZMA)
        return lzma.compress(scramble(plain, rng), lzma.FORMAT_RAW, filters=packing._LZMA)
    except lzma.LZMAError:
        pass
    try:
        plain = zlib.decompress(data, -15)
    except zlib.error:
        return scramble(data, rng)
    if plain.startswith(b"{"):
        fields = plain.split(b",")
        chosen = rng.integers(len(fields))
        key, colon, value = fields[chosen].rpartition(b":")
        fields[chosen] = (
            key + colon + EXTREMES[rng.integers(len(EXTREMES))] + value[len(value.rstrip(b"]}")) :]
        )
        return packing.deflate(b",".join(fields))
    return packing.deflate(scramble(plain, rng))


def sections_of(href, kind):
    stored = container.Container.from_bytes(Path(href).read_bytes(), kind)
    return {name: stored.read(name) for name in (key.rstrip(b"\0").decode() for key in stored._entries)}


def changed_product(hrefs, folder, rng):
    """Change one section, or the residual's file. Give which it was, and the hrefs of the changed product."""
    stored = {key: sections_of(hrefs[key], kind) for key, kind in KINDS.items() if key in hrefs}
    targets = [(key, name) for key, sections in stored.items() for name in sections] + [("residual", "file")]
    targets += 2 * [
        (key, name) for key, name in targets if name in ("plan", "t0")
    ]  # They have the most parts.
    key, name = targets[rng.integers(len(targets))]
    if name != "file":
        stored[key][name] = mutate(stored[key][name], rng)
    if key == "model":
        digest = hashlib.sha256(container.to_bytes(container.MODEL, stored["model"])).hexdigest()[:32]
        header = Header.from_bytes(stored["residual"]["scene"])
        stored["residual"]["scene"] = replace(header, model=digest).to_bytes()
    files = {key: container.to_bytes(KINDS[key], sections) for key, sections in stored.items()}
    if name == "file":
        files["residual"] = scramble(files["residual"], rng)
    for asset, data in files.items():
        (folder / asset).write_bytes(data)
    return f"{key}:{name}", hrefs | {asset: str(folder / asset) for asset in files}


def main(seed, count):
    rng = np.random.default_rng(seed)
    expected = {(version, name): open_golden(name, version).read() for version, name in all_digests()}
    refused = Counter()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(count):
            version, name = list(expected)[rng.integers(len(expected))]
            target, hrefs = changed_product(hrefs_of(name, version), Path(folder), rng)
            try:
                product = Product(hrefs, name, exact="exact" in hrefs)
                decoded = product.read()
                assert product.fields and product.decoder and product.error_bounds(decoded).size
            except HsiAeError:
                refused[target] += 1
            else:
                assert decoded.tobytes() == expected[version, name].tobytes(), (version, name, target)
    print(json.dumps(refused))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
