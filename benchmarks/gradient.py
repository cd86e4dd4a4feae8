"""One gradient pass against one core's float32 matrix-product rate: python -m benchmarks.gradient"""

import timeit
from functools import partial

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import scenes
from stac_hsi_ae.model.blocks import BLOCK_PIXELS
from stac_hsi_ae.model.network import Network, loss_and_gradient
from stac_hsi_ae.model.training import fit_pixels

NETWORKS = {
    "default, 8 codes": {"n_components": 8},
    "default, 60 codes": {"n_components": 60},
    "the paper's": {"recipe": "paper"},
}
SIDE = 2048


def operations(network: Network) -> int:
    """In the matrix products for one pixel: forward, for the weights' gradients, and carrying errors back."""
    first, codes, second = network.encoder_hidden, network.n_components, network.decoder_hidden
    carried = network.n_inputs * (second + network.residual * codes) + second * codes + codes * first
    return 2 * (2 * network.size + carried)


def best_seconds(function, repeat: int) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeat))


def main() -> None:
    rng = np.random.default_rng(0)
    left, right, out = rng.random((3, SIDE, SIDE), np.float32)
    peak = 2 * SIDE**3 / best_seconds(partial(np.matmul, left, right, out=out), 10)
    blas = threadpool_info()[0]
    print(f"Matrix products: {peak / 1e9:.0f} GFLOP/s ({blas['internal_api']}, {blas.get('architecture')})")
    print("| Network | µs a pixel | Share of that rate |\n|---|---|---|")
    pixels = scenes.pixels("indian-pines")
    for label, options in NETWORKS.items():
        design, parameters = fit_pixels(pixels, max_iter=2, **options).state
        # Many blocks, so that the inputs come from memory as they do in training.
        blocks = rng.standard_normal((32, design.network.n_inputs, BLOCK_PIXELS), np.float32)
        one = partial(loss_and_gradient, design.network, (parameters * design.scale).astype(np.float32))
        seconds = best_seconds(lambda: sum(map(one, blocks)), 5) / (len(blocks) * BLOCK_PIXELS)  # noqa: B023
        print(f"| {label} | {seconds * 1e6:.2f} | {operations(design.network) / seconds / peak:.0%} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
