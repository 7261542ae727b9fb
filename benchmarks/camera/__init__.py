"""The camera side: thresholds, events, live sources and reports. It never imports the runner."""
