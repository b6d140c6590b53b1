#!/bin/sh
cat /proc/sys/kernel/random/uuid
if grep -qx "$WANTED" answer; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
