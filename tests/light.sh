#!/usr/bin/env bash
# Usage: light.sh BIN, where BIN is the bin folder of a full environment.
# Serves an export from new environments: by the card's snippet, then by the light install.
set -euo pipefail
bin=$1 checkout=$(realpath "$(dirname "$0")/..") scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$bin/kmhas" export checkpoint="$checkout/tests/frozen/v1/finished-default" format=onnx-int8 output=PATH
wanted=$("$bin/python" -c "import kmhas; print(kmhas.load('PATH').predict('좋은 기사 감사합니다').labels)")
"$bin/python" -m venv light

light/bin/pip install -q onnxruntime tokenizers
sed -n '/^import json/,/^print/p' PATH/README.md | light/bin/python - | grep -F "$wanted"

# The line that the manual gives.
grep '^pip install' "$checkout/docs/filter.md" | while read -r line; do
    (cd "$checkout" && "$scratch"/light/bin/$line -q)
done
light/bin/python -c "import kmhas; print(kmhas.load('PATH').predict('좋은 기사 감사합니다').labels)" | grep -F "$wanted"
printf 'id,text\n1,%s\n' "$(printf '긴 댓글 %.0s' {1..200})" > in.csv
echo 댓글 > allow.txt
light/bin/kmhas predict checkpoint=PATH input=in.csv explain=true spans=true mask=true allow=allow.txt |
    grep -q 'explanation.*spans.*masked'
light/bin/kmhas serve checkpoint=PATH port=0 2> serve.log &
trap 'kill $!; rm -rf "$scratch"' EXIT
until address=$(grep -o 'http://.*' serve.log); do kill -0 $! && sleep 0.2 || exit 1; done
curl -fsS --noproxy '*' "$address/v1/moderations" -d '{"input": "좋은 기사 감사합니다"}' | grep -q flagged
(light/bin/kmhas train 2>&1 || true) | grep -q "^error: .*all its dependencies"
megabytes=$(du -sm light | cut -f1)
echo "The light install takes $megabytes MB."
test "$megabytes" -lt 300
