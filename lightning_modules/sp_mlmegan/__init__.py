"""Zeng, Li, Qi and Ji, secondary prediction with a multi-layer memory-enhanced GAN (2023).

The available copy of the paper has no equations, so the comments in this package cite its sections.
"""
