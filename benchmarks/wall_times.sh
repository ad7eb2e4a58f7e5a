#!/usr/bin/env bash
# Whole commands by the clock, start-up included. `fit` runs with an empty cache and then a full one.
#
#     benchmarks/wall_times.sh [DATA_ROOT]
#
# DATA_ROOT is what prepare_data.py writes. Every fifth Flowers photo is for testing, and five a class have labels.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SSL_TOOLBOX_CACHE=$scratch/cache

echo "train = dict(" >"$scratch/broken.py"
TIMEFORMAT="--help: %2R s"
time ssl-toolbox --help >/dev/null
TIMEFORMAT="a config that does not load: %2R s"
time ! ssl-toolbox train --cfg "$scratch/broken.py" 2>/dev/null
TIMEFORMAT="quickstart: %0R s"
time ssl-toolbox train --cfg quickstart --seed 1 --out "$scratch/quickstart" 2>"$scratch/log"
[ $# -gt 0 ] || exit 0
printf '%s\n' "$(realpath "$1")"/flower_photos/*/*.jpg | awk -F/ -v train="$scratch/train.csv" -v test="$scratch/test.csv" '
  BEGIN { print "path,label" >train; print "path,label" >test }
  NR % 5 == 1 { print $0 "," $(NF - 1) >test; next }
  { print $0 "," (seen[$(NF - 1)]++ < 5 ? $(NF - 1) : "") >train }'
for cache in empty full; do
  TIMEFORMAT="fit, $cache cache: %0R s"
  time ssl-toolbox fit "$scratch/train.csv" --test "$scratch/test.csv" --out "$scratch/$cache" 2>>"$scratch/log"
done
grep -E "^(Computing|Cross|Done)" "$scratch/log"
