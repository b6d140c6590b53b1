"""The bubblewrap command line of the floor and of Harbor's plug-in."""

BUBBLEWRAP = (
    *("bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
    *(word for path in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)),
)
