"""The suites, the runner and the command line, which combine the datasets, the methods and the metrics."""
