"""Parsers for the text and MATLAB files that users and datasets provide."""
