"""stopwatch.py RESULT PROGRAM...: runs a program, and writes its seconds, CPU seconds and peak megabytes.

A child's peak memory starts at its parent's size, so the parent has to be a process this small.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - started
with open(sys.argv[1], "w") as result:
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, file=result)
sys.exit(os.waitstatus_to_exitcode(status))
