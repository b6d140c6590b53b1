#!/bin/sh
cat /proc/sys/kernel/random/uuid
if cmp /app/answer /app/seed && [ "$MODE $STRICT" = "quick 1" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
