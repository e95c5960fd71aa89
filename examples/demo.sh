#!/bin/sh
# Runs every example on a cluster of its own, which it removes afterwards: make demo
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
export MESH_DIR="$scratch/cluster"
trap 'mesh down >/dev/null; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
cd "$scratch"
ln -s "$examples" examples

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

show mesh up --nodes 4 --cpus 2
show mesh nodes

hello=$(show mesh submit examples/hello.sh)
echo "$hello"
show mesh logs --follow "$hello"

samples=$(show mesh submit --hold --array 1-20 examples/pi_sample.py)
echo "$samples"
total=$(show mesh submit --dependency "afterok:$samples" examples/pi_total.sh "$samples")
echo "$total"
show mesh jobs
show mesh why "$total"
show mesh release "$samples"
show mesh wait "$total"
show mesh logs "$total"
show mesh history "$total"

show mesh run -- uname -sr
show python examples/sweep.py
show mesh down
