"""scGAEGAT (Feng et al. 2022): autoencoders around a graph attention network."""
