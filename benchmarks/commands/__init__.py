"""One module for each command: it validates the options, calls the implementation and prints the results."""
