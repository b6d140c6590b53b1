"""The shell that runs in containers. It is plain POSIX, so that busybox will do."""

# The first process is a shell, since that reaps orphans and no signal from inside can end it.
KEEPER = "while :; do (read -r _); [ $? -gt 128 ] || sleep 3600; done"
KEEPER_PROCESSES = 2

# A container outlives Proctor, and this command's stdin does not.
WATCHDOG = "read -r _; kill -9 -1"

# The engine closes a command's pipes when it ends, and a server that it left would die of its next line of output.
# So a pipe that is still in use gets a reader, which first lets the engine take the command's own output.
KEEP_PIPES = """
"$@"
code=$?
(
    for pipe in /proc/$$/fd/1 /proc/$$/fd/2; do
        for other in /proc/[0-9]*/fd/[12]; do
            [ "${other%/*}" != "${pipe%/*}" ] && [ "$other" -ef "$pipe" ] || continue
            exec 3<"$pipe"
            (sleep 10; exec cat <&3) &
            break
        done
    done
) >/dev/null 2>&1
exit $code
"""

# Built-ins alone, so that they work when the limit on processes has been reached.
_EACH_PROCESS = """
each() {
    for folder in /proc/[0-9]*; do
        pid=${folder#/proc/} stat=
        while read -r line; do stat=$line; done <"$folder/stat"
        [ -n "$stat" ] && [ "$pid" != $$ ] || continue
        set -- "$1" ${stat##*) }
        parent=$3 session=$5 identity=$pid:${21}
        [ "$2" = Z ] || $1
    done 2>/dev/null
}
"""

LIST_PROCESSES = _EACH_PROCESS + 'show() { echo "$identity"; }; each show'

# A killed process's children become orphans, and the next round ends those. Session 1 is the entry point's.
END_STRAYS = (
    _EACH_PROCESS
    + """
spared=" $* "
end() {
    [ "$parent" -le 1 ] && [ "$session" != 1 ] || return
    case $spared in *" $identity "*) ;; *) kill -9 "$pid"; found=1 ;; esac
}
rounds=0 found=1
while [ "$found" ]; do found=; each end; rounds=$((rounds + 1)); [ $rounds -lt 500 ] || exit 1; done
echo $rounds
"""
)

# Whatever has the mark in its variables, with its sessions and descendants. All are stopped first, so none escapes.
END_COMMAND = (
    _EACH_PROCESS
    + """
mark=$1 doomed=" "
doom() { doomed="$doomed$pid " found=1; kill -STOP "$pid"; }
find() {
    case $doomed in *" $pid "*) return ;; *" $parent "* | *" $session "*) doom; return ;; esac
    while read -r line || [ -n "$line" ]; do
        case $line in *"$mark"*) doom; return ;; esac
    done <"$folder/environ"
}
end() { case $doomed in *" $pid "*) kill -9 "$pid"; found=1 ;; esac; }
rounds=0
for action in find end; do
    found=1
    while [ "$found" ]; do found=; each $action; rounds=$((rounds + 1)); [ $rounds -lt 500 ] || exit 1; done
done
"""
)

# One line each: the user, the group, the home, the real working directory, `git` if that lies in a repository,
# then the limits under cgroup v2 or v1.
PROBE = """
show() { for file; do read -r value _ <"/sys/fs/cgroup/$file" && break; value=; done 2>/dev/null; echo "$value"; }
id -u; id -g; echo "$HOME"; pwd -P
while [ ! -e .git ] && [ "$PWD" != / ] && cd ..; do :; done
[ ! -e .git ] && [ "$PWD" = / ] && echo || echo git
show cpu.max cpu/cpu.cfs_quota_us; show memory.max memory/memory.limit_in_bytes; show pids.max pids/pids.max
"""

MEMORY_KILLS = """
cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null |
    while read -r name count; do [ "$name" != oom_kill ] || echo "$count"; done
"""

FREE_SHARED_MEMORY = "exec stat -f -c %a /dev/shm"

OUTSIDE = 90
MISSING = 91
# `follow` and `place` set $real to a path under $root, with and without following a link at its end.
PATHS = f"""
set -e
root=$1; shift
inside() {{ case $real/ in */../*) exit {OUTSIDE} ;; "${{root%/}}"/*) ;; *) exit {OUTSIDE} ;; esac; }}
walk() {{
    known=$1 rest=
    while [ ! -e "$known/." ] && [ ! -e "$known" ] && [ ! -L "$known" ]; do
        rest=/${{known##*/}}$rest known=${{known%/*}}
    done
    real=$(readlink -f "${{known:-/}}") || exit {OUTSIDE}
    real=${{real%/}}$rest
}}
follow() {{ walk "$1"; inside; }}
place() {{ walk "${{1%/*}}"; real=$real/${{1##*/}}; inside; }}
fail() {{ echo "$1" >&2; exit 1; }}
regular() {{ [ ! -d "$real" ] || fail "is a folder"; [ -f "$real" ] || [ ! -e "$real" ] || fail "not a regular file"; }}
"""
