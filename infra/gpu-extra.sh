#!/bin/sh
# Prints the extra that drives this machine's GPUs: cu13, cu12 or nothing. Names any that is too old.
cuda=$(nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA[A-Z ]* Version: *(12|13)\..*/\1/p')
[ -n "$cuda" ] || exit 0

nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader | awk -F ', ' -v cuda="$cuda" '
  function say(text) { print $1 " has compute capability " $2 ", and " text | "cat >&2" }
  $2 ~ /^[0-9.]+$/ && $2 < 7 { say("RAPIDS needs 7.0. It cannot be used."); old++; next }
  $2 ~ /^[0-9.]+$/ && $2 < 7.5 && cuda == 13 {
    say("RAPIDS for CUDA 13 needs 7.5. Using the build for CUDA 12.")
    cuda = 12
  }
  END { if (!NR || old < NR) print "cu" cuda }'
