"""The CSV files of frame scores, class predictions and scored regions."""
