"""Feeds the parsers changed products whose checksums are right: python -m tests.codec.fuzz SEED COUNT

Only a clean refusal or the original samples may come out. Memory is capped, and the caller caps the time.
"""

import hashlib
import lzma
import resource
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.product.reader import NEEDED, Product
from stac_hsi_ae.product.sections import Header
from tests.codec.golden.make import CASES, hrefs_of
from tests.codec.shot_noise import shot_noise
from tests.support.products import asset, product_of

EXTREMES = (b"0", b"-1", b"1e999", b"null", b"[]", b'"x"', b"4294967296", b"{}", b"0.5")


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
    for skipped, count in ((0, 8), (0, 6), (12, 9), (12, 8), (12, 7), (0, 4), (0, 3), (0, 2)):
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
    residual, model = (
        sections_of(hrefs["residual"], container.RESIDUAL),
        sections_of(hrefs["model"], container.MODEL),
    )
    target = rng.choice(
        ["plan", "plan", "plan", "t0", "t0", "t0", "scene", "seal", "shape", "hidden", "output", "file"]
    )
    for sections in (residual, model):
        if target in sections:
            sections[target] = mutate(sections[target], rng)
    files = {"model": container.to_bytes(container.MODEL, model)}
    if target in model:
        digest = hashlib.sha256(files["model"]).hexdigest()[:32]
        residual["scene"] = Header(
            **vars(Header.from_bytes(residual["scene"])) | {"model": digest}
        ).to_bytes()
    files["residual"] = container.to_bytes(container.RESIDUAL, residual)
    if target == "file":
        files["residual"] = scramble(files["residual"], rng)
    for key, data in files.items():
        (folder / key).write_bytes(data)
    shutil.copy(hrefs["codes"], folder / "codes")
    return target, {key: str(folder / key) for key in NEEDED}


def products_to_change(folder):
    """The golden products, and new ones with the step tables, limits and code stage that those lack."""
    products = {name: hrefs_of(name, 1) for name in CASES}
    for dtype, options in {"int16": {}, "float32": {}, "uint16": {"rmse": 20}}.items():
        item = product_of(shot_noise(30, 30, 40)[0].astype(dtype), folder / dtype, **options)
        products[dtype] = {key: str(asset(item, key)) for key in NEEDED}
    return products


def main(seed, count):
    rng = np.random.default_rng(seed)
    refused = 0
    with tempfile.TemporaryDirectory() as folder:
        products = products_to_change(Path(folder))
        expected = {name: Product(hrefs, name).read() for name, hrefs in products.items()}
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        for _ in range(count):
            name = rng.choice(list(products))
            target, hrefs = changed_product(products[name], Path(folder), rng)
            try:
                product = Product(hrefs, name)
                decoded = product.read()
                assert product.fields and product.decoder and product.error_bounds(decoded).size
            except HsiAeError:
                refused += 1
            else:
                assert decoded.tobytes() == expected[name].tobytes(), (name, target)
    print(f"{refused} of {count} refused")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
