"""The program that starts a sandbox's commands for Proctor, and ends them all when Proctor goes.

It runs apart from Proctor, as the top-level package `supervisor`, so it imports only itself and the standard library.
A fork copies each page that it touches. So this code calls `_socket` and `_signal` without their wrappers, and avoids
`subprocess`: with those, a supervisor takes over half as long again.
"""
