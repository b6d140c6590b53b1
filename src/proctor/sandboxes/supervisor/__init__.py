"""The program that starts a sandbox's commands for Proctor, and ends them all when Proctor goes.

It runs apart from Proctor, as the top-level package `supervisor`, so it imports only itself and the standard library.
"""
