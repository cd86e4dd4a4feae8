"""The MLflow entry point ``scaling`` on the top of the paper-size scene, for one and two workers."""

import os
import sys
from pathlib import Path

import mlflow
from rasterio.windows import Window

from benchmarks.scenes import SCRATCH, paper_size
from stac_hsi_ae import open_scene
from stac_hsi_ae.scene.writers import write_scene

ROWS = 640
PARAMETERS = {"workers": "1,2", "shares": "0.2,0.8", "repeats": 2, "max_iter": 4, "warmup_steps": 80}


def main() -> None:
    source = SCRATCH / f"paper-size-top-{ROWS}.tif"
    if not source.exists():
        scene = open_scene(paper_size())
        write_scene(scene, source, window=Window(0, 0, scene.shape[2], ROWS))
    mlflow.set_tracking_uri(f"sqlite:///{SCRATCH / 'mlflow.db'}")
    if mlflow.get_experiment_by_name("scaling") is None:
        mlflow.create_experiment("scaling", (SCRATCH / "mlruns").as_uri())
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    changed = dict(argument.split("=", 1) for argument in sys.argv[1:])
    mlflow.projects.run(
        str(Path(__file__).resolve().parents[1]),
        "scaling",
        parameters=PARAMETERS | {"source": source} | changed,
        experiment_name="scaling",
        env_manager="local",
    )


if __name__ == "__main__":
    main()
