"""``make demo``: the main entry point on Indian Pines, with the run and the product kept in out/demo."""

import logging
import os
import sys
from pathlib import Path

import mlflow
from mlflow.exceptions import ExecutionException

from mlflow_project.indian_pines import indian_pines
from mlflow_project.jobs import THREADS
from stac_hsi_ae.engine import NO_JAVA, has_java
from stac_hsi_ae.scene.writers import write_scene
from stac_hsi_ae.sources.outputs import Output

PROJECT = Path(__file__).resolve().parents[1]
EXPERIMENT = "demo"


def demo(folder: Path) -> None:
    """Write the demo scene into ``folder``, run the main entry point on it, and say what to try next."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    source, archive = folder / "indian-pines.tif", folder / "archive"
    with Output(source, overwrite=True, inputs=[]).staged() as path:
        write_scene(indian_pines(), path)

    store = f"sqlite:///{folder / 'mlflow.db'}"
    mlflow.set_tracking_uri(store)
    if mlflow.get_experiment_by_name(EXPERIMENT) is None:
        mlflow.create_experiment(EXPERIMENT, (folder / "mlruns").as_uri())
    # The entry point runs whichever python comes first on the path.
    tools = Path(sys.executable).parent
    os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
    parameters = {"source": str(source), "output": str(archive), "overwrite": "true"}
    if not has_java():
        print(f"{NO_JAVA}\nThis demo trains on threads instead.", flush=True)
        parameters["master"] = THREADS
    try:
        mlflow.projects.run(
            str(PROJECT), parameters=parameters, experiment_name=EXPERIMENT, env_manager="local"
        )
    except ExecutionException:
        sys.exit(1)

    item = archive / "indian-pines" / "indian-pines.json"
    print(
        f"\nSee the run:       {tools / 'mlflow'} ui --backend-store-uri {store}"
        f"\nSee the error:     {tools / 'stac-hsi-ae'} evaluate {item} --report {folder / 'report.html'}"
        f"\nDecode the scene:  {tools / 'stac-hsi-ae'} decode {item} -o {folder / 'decoded.tif'}"
    )


if __name__ == "__main__":
    demo(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo").resolve())
