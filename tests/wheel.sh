#!/usr/bin/env bash
# Usage: wheel.sh BIN, where BIN is the bin folder of an environment with kmhas's dependencies.
set -euo pipefail
bin=$1 checkout=$(realpath "$(dirname "$0")/..") scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$bin/pip" wheel -q --no-deps --wheel-dir "$scratch" "$checkout"
"$bin/pip" install -q --no-deps --target "$scratch/site" "$scratch"/kmhas-*.whl
cp -r "$checkout/tests/frozen/v1/encoder" "$scratch"
cd "$scratch"
export PYTHONPATH=$scratch/site
"$bin/python" -c "from kmhas.composing import CONF; assert CONF.is_relative_to('$scratch'), CONF"
site/bin/kmhas train encoder=auto encoder.source=encoder data=sample train.epochs=1 \
    train.max_length=32 train.device=cpu run_dir=run
test -s run/report.html
