"""What `speed` and the `check-*` commands measure."""
