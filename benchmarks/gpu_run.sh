#!/usr/bin/env bash
# Builds and runs each .cu file beside this one, and prints where the card and the emulator disagree.
# It needs nvcc, and uses compute-sanitizer and ncu if they are there.
# What doesn't fit into LIMIT seconds is named as not run. All output stays in logs/.
# Exit code: 0 they agree, 1 they don't, 125 nothing could run.
set -u
cd "$(dirname "$0")"
LIMIT=${LIMIT:-570}
mkdir -p bin logs
disagreements=0 ran=0

within() { # at most $1 seconds, and no longer than is left
  local left=$((LIMIT - SECONDS))
  ((left > 0)) || return 124
  timeout "$((left < $1 ? left : $1))" "${@:2}" </dev/null
}
disagree() {
  echo "DISAGREE  $*"
  disagreements=$((disagreements + 1))
}
sanitize() { # prints found, nothing, or "not run"
  within 20 compute-sanitizer --tool "$2" --launch-count 8 "bin/$1" >"logs/$1.$2" 2>&1
  if grep -Eq '(ERROR|RACECHECK) SUMMARY: [1-9]' "logs/$1.$2"; then echo found
  elif grep -q 'SUMMARY: 0' "logs/$1.$2"; then echo nothing
  else echo "not run"; fi
}

command -v nvcc >/dev/null || { echo "nvcc is not on PATH"; exit 125; }
cut -f1 emulator.tsv | timeout $((LIMIT / 2)) xargs -P "$(nproc)" -I{} \
  sh -c 'nvcc -arch=native --use_fast_math -lineinfo "$1.cu" -o "bin/$1" >"logs/$1.build" 2>&1' _ {}

echo "== results"
while read -r name verdict tool; do
  within 20 "bin/$name" >"logs/$name.run" 2>&1
  code=$?
  if ((code >= 124 && code <= 127)); then
    echo "not run   $name: $(cat "logs/$name.build" "logs/$name.run" 2>/dev/null | tail -1)"
    continue
  fi
  ran=$((ran + 1))
  if [[ $verdict == clean ]] && ((code)); then
    disagree "$name: clean under the emulator; the card says $(tail -1 "logs/$name.run")"
  elif [[ $verdict == wrong ]] && ((!code)); then
    disagree "$name: a wrong result under the emulator, and a right one on the card"
  fi
done <emulator.tsv
((ran)) || exit 125
grep -h '^device' logs/*.run | sort -u

echo "== hazards, by compute-sanitizer"
if command -v compute-sanitizer >/dev/null; then
  while read -r name verdict tool; do # the seeded ones come first
    if [[ $tool == none ]]; then
      echo "no tool   $name: compute-sanitizer doesn't look for this $verdict hazard"
      continue
    fi
    for each in ${tool/all/memcheck racecheck}; do
      seen=$(sanitize "$name" "$each")
      if [[ $seen == "not run" ]]; then echo "not run   $name: $each"
      elif [[ $tool == all && $seen == found ]]; then
        disagree "$name: no hazard under the emulator; see logs/$name.$each"
      elif [[ $tool != all && $seen == nothing ]]; then
        disagree "$name: $verdict under the emulator; $each finds nothing"
      fi
    done
  done < <(tac emulator.tsv)
else
  echo "not run   compute-sanitizer is not on PATH"
fi

echo "== microseconds of one call: the file's own, then ncu's"
if command -v ncu >/dev/null; then
  for file in layer-*.cu; do
    name=${file%.cu}
    within 20 ncu --csv --print-units base --metrics gpu__time_duration.sum --cache-control none \
      --clock-control none --launch-count "$(grep -c '^ *launch(' "$file")" "bin/$name" >"logs/$name.ncu" 2>&1
    theirs=$(awk -F'","' '/gpu__time_duration/ { gsub(/[",]/, "", $NF); sum += $NF } END { if (sum) print sum / 1000 }' "logs/$name.ncu")
    echo "$name  $(grep -o '[0-9.]* us' "logs/$name.run" | cut -d' ' -f1)  ${theirs:-not run}"
  done
else
  echo "not run   ncu is not on PATH"
fi

echo "$ran programs ran; $disagreements disagreements; $SECONDS s"
((!disagreements))
