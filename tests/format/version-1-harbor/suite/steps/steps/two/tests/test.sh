#!/bin/sh
cat /proc/sys/kernel/random/uuid
cmp answer done && echo '{"reward": 0.5, "speed": 2}' > /logs/verifier/reward.json
