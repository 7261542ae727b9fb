"""Scene prior: per-location statistics of the speed, direction and shape of moving objects in a fixed scene."""
