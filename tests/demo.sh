#!/bin/sh
# Usage: demo.sh CELLKEEP. Each command below is a new supervisor with a new worker.
set -eu

cellkeep=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say() {
    printf '\n# %s\n' "$1"
}

# Usage: run STATUS CODE [OPTION...]. Shows the command, runs it, and stops the demo unless it ends with STATUS.
run() {
    expected=$1 code=$2
    shift 2
    printf "\$ cellkeep run --session demo %s-c '%s'\n" "${*:+$* }" "$code"
    status=0
    "$cellkeep" run --store "$scratch/store" --session demo "$@" -c "$code" </dev/null 2>&1 || status=$?
    [ "$status" = "$expected" ] && return
    echo "The demo expected exit status $expected, not $status. '$cellkeep doctor' shows what this host can enforce." >&2
    exit 1
}

say "A session outlives its process: objects, a half-read generator and files."
run 0 'from collections import Counter; votes = Counter("abracadabra")'
run 0 'squares = (n * n for n in range(1, 99)); next(squares), next(squares)'
run 0 'open("notes.txt", "w").write("still here")'

say "The worker is killed in the middle of a run, and another never ends."
run 137 'import os; votes.clear(); os.remove("notes.txt"); os.kill(os.getpid(), 9)'
run 124 'while True: next(squares, None)' --timeout 0.5

say "The session goes on from its last snapshot."
run 0 'votes["a"], next(squares), open("notes.txt").read()'

say "It cannot read this file, which anyone on the host can, nor leave its sandbox."
chmod 755 "$scratch"
echo "host data" >"$scratch/host.txt"
printf '$ cat %s\n' "$scratch/host.txt"
cat "$scratch/host.txt"
run 1 "open(\"$scratch/host.txt\").read()"
run 1 'import os; os.chroot("/")'

say "Each run that was saved is a generation, to fork or rewind to."
echo '$ cellkeep history demo'
"$cellkeep" history --store "$scratch/store" demo
