"""A run as pages for a browser: one file that works offline, or the same pages from a server on loopback.

Python turns the run into named parts of JSON, and the scripts under assets/ draw them.
"""
