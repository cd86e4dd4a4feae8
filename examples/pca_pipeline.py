"""PCA and then the autoencoder, as one scikit-learn pipeline. Usage: pca_pipeline.py [SPARK_MASTER]"""

import sys

from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from tensorly.datasets import load_indian_pines

from stac_hsi_ae import SparkAutoencoder, reconstruction_score

master = sys.argv[1] if len(sys.argv) > 1 else None  # such as local[*]; None runs on threads
training, test = train_test_split(load_indian_pines().tensor.reshape(-1, 200), random_state=0)

autoencoder = make_pipeline(
    PCA(60), SparkAutoencoder(n_components=8, max_iter=20, master=master, random_state=0)
)
for name, model in (("PCA alone", PCA(8)), ("PCA and autoencoder", autoencoder)):
    # Unlike a Pipeline's own score, this counts what PCA drops. GridSearchCV takes it as `scoring`.
    mse = -reconstruction_score(model.fit(training), test)
    print(f"{name}: 8 codes, held-out MSE {mse:.0f}")
