#!/bin/sh
# Adds up an array of pi_sample.py: mesh submit --dependency afterok:ID examples/pi_total.sh ID
awk '{ inside += $1; all += $2 } END { printf "pi is about %.4f, from %d tasks\n", 4 * inside / all, NR }' \
  mesh-"$1"_*.out
