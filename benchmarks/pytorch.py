"""Time to PyTorch's held-out MSE, with 8 codes on one core: python -m benchmarks.pytorch [SCENE...]

Each scene times both sides. Its result is kept, so that the six can be run one at a time.
"""

import json
import os
import sys
import time
from statistics import geometric_mean

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks import held_out, scenes
from stac_hsi_ae import SparkAutoencoder
from stac_hsi_ae.model.training import fit_pixels

CODES, BATCH, EPOCHS = 8, 256, 200
# Our time is that of a whole fit with the smallest of these that reaches the peer's MSE.
MAX_ITERS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180)
RESULTS = scenes.SCRATCH / "pytorch.json"


class PaperWidths(nn.Module):
    """Bands-140-8-140-bands. Linear codes and one scale for all centred bands suit it best."""

    rates = (0.003, 0.01)

    def __init__(self, train: np.ndarray) -> None:
        super().__init__()
        bands, self.mean = train.shape[1], train.mean(axis=0)
        self.size = (train - self.mean).std()
        layers = nn.Linear(bands, 140), nn.ReLU(), nn.Linear(140, CODES)
        self.stack = nn.Sequential(*layers, nn.Linear(CODES, 140), nn.ReLU(), nn.Linear(140, bands))
        self.groups = [{"params": self.parameters()}]

    def inputs(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels - self.mean) / self.size

    def pixels(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.size + self.mean

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.stack(x) - x


class OurNetwork(nn.Module):
    """Our default network, with its first weights, its scaling and its weight decay."""

    rates = (0.01, 0.03)

    def __init__(self, train: np.ndarray) -> None:
        super().__init__()
        fit = fit_pixels(train, n_components=CODES, max_iter=0, train_share=1)
        self.design, first = fit.state
        network = self.design.network
        scales, weights = network.layers(self.design.scale), network.layers(first.astype(np.float32))
        self.whitening = torch.tensor(scales[0][0, 1:])
        self.gains = float(scales[1][0, 0]), float(scales[3][0, 0])
        self.halves = nn.ModuleList()
        for hidden, output in (weights[:2], weights[2:]):
            inner = _linear(hidden[:, 1:], hidden[:, 0])
            outer = _linear(output[:, : len(hidden)], output[:, len(hidden)])
            self.halves.append(nn.ModuleList([inner, outer, _linear(output[:, len(hidden) + 1 :], None)]))
        decayed = [layer.weight for half in self.halves for layer in half[:2]]
        others = [tensor for tensor in self.parameters() if not any(tensor is known for known in decayed)]
        decay = fit.parameters["weight_decay"] / len(train)
        self.groups = [{"params": decayed, "weight_decay": decay}, {"params": others}]

    def inputs(self, pixels: np.ndarray) -> np.ndarray:
        centring = self.design.centring
        return ((pixels[:, centring.live] - centring.centre) / centring.unit) @ self.design.into

    def pixels(self, outputs: np.ndarray) -> np.ndarray:
        centring = self.design.centring
        return outputs @ self.design.back * centring.unit + centring.centre

    def half_of(self, index: int, x: torch.Tensor) -> torch.Tensor:
        inner, outer, skip = self.halves[index]
        x = x * self.whitening[: x.shape[1]]
        return (outer(inner(x).relu_()) + skip(x)) * self.gains[index]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        correction = self.half_of(0, x)
        return self.half_of(1, x[:, :CODES] + correction) + torch.cat([correction, -x[:, CODES:]], dim=1)


# The peer, the share of its MSE to reach, and our hidden width.
CONTESTS = {
    "Adam on the paper's widths, against hidden=64 (target 60)": (PaperWidths, 1.0, 64),
    "Adam on the paper's widths, against our default width": (PaperWidths, 1.0, None),
    "Adam on our default network, to within 2% (target 4)": (OurNetwork, 1.02, None),
}


def _linear(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.weight.data = torch.tensor(weight)
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


def adam(kind: type, rate: float, train: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    """The held-out MSE and the seconds. A network gives its reconstruction minus its input."""
    torch.manual_seed(0)
    started = time.perf_counter()
    network = kind(train)
    inputs = torch.tensor(network.inputs(train), dtype=torch.float32)
    optimiser = torch.optim.Adam(network.groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, EPOCHS * (len(inputs) // BATCH))
    for _ in range(EPOCHS):
        for batch in inputs[torch.randperm(len(inputs))].split(BATCH)[: len(inputs) // BATCH]:
            optimiser.zero_grad()
            (network(batch).square().sum() / (2 * BATCH)).backward()
            optimiser.step()
            schedule.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        given = network.inputs(test)
        again = network.pixels(given + network(torch.tensor(given, dtype=torch.float32)).numpy())
    return float(np.mean((again - test) ** 2, dtype=np.float64)), seconds


def measure(name: str) -> dict[str, dict[str, float]]:
    train, test = held_out.split(name)
    varying = np.ptp(train, axis=0) > 0
    train, test = np.ascontiguousarray(train[:, varying]), test[:, varying]
    adam(OurNetwork, 0.01, train[:BATCH], test)  # loads both sides' libraries, untimed
    peers = {
        kind: min(adam(kind, rate, train, test) for rate in kind.rates) for kind in (PaperWidths, OurNetwork)
    }
    rows = {}
    for title, (kind, slack, hidden) in CONTESTS.items():
        mse, seconds = peers[kind]
        rows[title] = {"mse": mse, "seconds": seconds, **time_to(slack * mse, hidden, train, test)}
    return rows


def time_to(mse: float, hidden: int | None, train: np.ndarray, test: np.ndarray) -> dict[str, float]:
    for max_iter in MAX_ITERS:
        started = time.perf_counter()
        model = SparkAutoencoder(CODES, hidden=hidden, max_iter=max_iter, progress=False).fit(train)
        seconds = time.perf_counter() - started
        if held_out.mse(model, test) <= mse:
            return {"ours": seconds, "max_iter": max_iter}
    return {}


def report(results: dict) -> None:
    for title in CONTESTS:
        print(f"\n{title}\n| Scene | Its MSE | Its seconds | Our max_iter | Our seconds | Times sooner |")
        print("|---|---|---|---|---|---|")
        factors = []
        for name, rows in results.items():
            row, ours = rows[title], "not reached | | |"
            if "ours" in row:
                factors.append(row["seconds"] / row["ours"])
                ours = f"{row['max_iter']} | {row['ours']:.3f} | {factors[-1]:.1f} |"
            print(f"| {name} | {row['mse']:.1f} | {row['seconds']:.1f} | {ours}")
        if factors:
            print(f"Geometric mean of the {len(factors)} reached: {geometric_mean(factors):.1f}")


def main(names: list[str]) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    results = json.loads(RESULTS.read_text()) if names and RESULTS.exists() else {}
    with threadpool_limits(1):
        results |= {name: measure(name) for name in names or scenes.SIX}
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    RESULTS.write_text(json.dumps(results))
    report(results)


if __name__ == "__main__":
    main(sys.argv[1:])
