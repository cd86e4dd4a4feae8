"""The autoencoder that turns pixels into codes and back: its network, training, saving and loading."""
