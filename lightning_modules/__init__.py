"""The methods that turn videos into scores, and their base classes."""
