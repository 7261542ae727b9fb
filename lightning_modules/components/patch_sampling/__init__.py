"""Methods that score small spatio-temporal patches: point selection, sampling and anomaly maps."""
