"""Sparse combination learning, on autoencoder codes (Wang et al. 2020) and on gradient cubes (Lu et al. 2013).

Section and equation numbers refer to Wang et al.
"""
