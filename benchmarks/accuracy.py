"""Held-out MSE of the default SparkAutoencoder as a share of PCA's: python -m benchmarks.accuracy"""

import sys
from statistics import geometric_mean

import numpy as np
from sklearn.decomposition import PCA

from benchmarks import held_out, scenes
from stac_hsi_ae import SparkAutoencoder

CODES = (3, 8, 60)


def main() -> bool:
    shares = {codes: [] for codes in CODES}
    print("| Scene | " + " | ".join(f"{codes} codes" for codes in CODES) + " |\n|---|---|---|---|")
    for name in scenes.SIX:
        train, test = held_out.split(name)
        for codes in CODES:
            ours, pca = SparkAutoencoder(codes).fit(train), PCA(codes).fit(train.astype(np.float64))
            shares[codes].append(held_out.mse(ours, test) / held_out.mse(pca, test))
        print(f"| {name} | " + " | ".join(f"{shares[codes][-1]:.3f}" for codes in CODES) + " |", flush=True)
    print(
        "| geometric mean | " + " | ".join(f"{geometric_mean(shares[codes]):.3f}" for codes in CODES) + " |"
    )
    met = geometric_mean(shares[8]) <= 0.5 and max(map(max, shares.values())) <= 1.03
    print(f"Target (a mean of at most 0.5 at 8 codes, and none above 1.03): {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
