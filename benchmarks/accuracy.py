"""Held-out MSE of the default SparkAutoencoder as a share of PCA's: python -m benchmarks.accuracy"""

import sys
from statistics import geometric_mean

import numpy as np
from sklearn.decomposition import PCA

from benchmarks import held_out, scenes
from stac_hsi_ae import SparkAutoencoder

CODES = (3, 8, 60)


def shares_of(name: str) -> dict[int, float]:
    """Measure a scene with each number of codes that is below its number of bands."""
    train, test = held_out.split(name)
    shares = {}
    for codes in CODES:
        if codes < train.shape[1]:
            ours, pca = SparkAutoencoder(codes).fit(train), PCA(codes).fit(train.astype(np.float64))
            shares[codes] = held_out.mse(ours, test) / held_out.mse(pca, test)
    return shares


def main() -> bool:
    shares = {name: shares_of(name) for name in scenes.load_ten()}
    means = {
        group: {
            codes: geometric_mean(shares[name][codes] for name in names if codes in shares[name])
            for codes in CODES
        }
        for group, names in scenes.GROUPS.items()
    }
    print("| Scene | " + " | ".join(f"{codes} codes" for codes in CODES) + " |\n|---|---|---|---|")
    for name, row in (means | shares).items():
        print(
            f"| {name} | " + " | ".join(f"{row[codes]:.3f}" if codes in row else "" for codes in CODES) + " |"
        )
    worst = max(max(shares[name].values()) for name in scenes.SIX)
    met = means["Six scoring"][8] <= 0.5 and worst <= 1.03
    target = "on the six, a mean of at most 0.5 at 8 codes, and none above 1.03"
    print(f"Target ({target}): {'met' if met else 'MISSED'}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
