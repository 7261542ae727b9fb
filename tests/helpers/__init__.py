"""Generated data and assertions that several test modules share."""
