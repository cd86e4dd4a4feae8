"""Reference data for the analyses: class labels and spectral libraries."""
