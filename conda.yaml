# The package itself is left out: MLflow reuses this environment for every checkout, and runs each from its folder.
name: stac-hsi-ae
channels:
  - conda-forge
dependencies:
  - python=3.11
  - openjdk=17
  - pip
  - pip:
      - boto3
      - click>=8.2
      - cql2>=0.4
      - filelock>=3.13
      - h5py>=3.11
      - jinja2>=3.1
      - joblib>=1.5
      - lazy_loader>=0.4
      - matplotlib>=3.9
      - mlflow>=3.1
      - numba~=0.68.0
      - numpy>=2.0
      - pyarrow>=15
      - pyogrio>=0.10
      - pyspark>=4.0
      - pystac-client>=0.8
      - pystac>=1.13
      - rasterio>=1.4
      - requests>=2.32
      - scikit-learn>=1.6
      - scipy>=1.13
      - shapely>=2.1
      - tensorly
      - threadpoolctl>=3.5
      - tqdm>=4.66
      - urllib3>=2.7
      - xxhash>=3.4
