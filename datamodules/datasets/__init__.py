"""Dataset layouts on disk: discovery, validation, download and synthetic generation."""
