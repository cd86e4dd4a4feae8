import os
import subprocess

from pyspark import cloudpickle

from stac_hsi_ae.engine.shipping import shipped

EXECUTOR = "import pickle, sys; print(*pickle.load(sys.stdin.buffer)(['load_model']))"


def test_an_executor_unpacks_the_package_with_its_stub_and_restores_a_removed_file(bare_python, tmp_path):
    def stage(names):
        import stac_hsi_ae

        return [getattr(stac_hsi_ae, name).__code__.co_filename for name in names]

    def run():
        job = cloudpickle.dumps(shipped(stage, local=False))
        variables = os.environ | {"TMPDIR": str(tmp_path)}
        command = [bare_python, "-I", "-c", EXECUTOR]
        return subprocess.check_output(command, input=job, env=variables).decode().strip()

    module = run()
    assert module.startswith(str(tmp_path)) and module.endswith("loading.py")
    os.remove(module)
    assert run() == module
