"""Files to videos and labels. Only `modules` imports torch."""
