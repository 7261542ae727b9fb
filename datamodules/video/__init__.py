"""Video decoding and encoding: files, image sequences and live sources."""
