"""The HTML page of `vadbench inspect`, which shows the errors of one run or the differences between two."""
