#!/usr/bin/env bash
# Usage: protos.sh OUT     Writes the Python stubs of protos/shiftboss to OUT/shiftboss,
# and their OpenAPI document beside OUT.
set -euo pipefail
out=$1
site=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
protos=$(find protos/shiftboss -name '*.proto' | LC_ALL=C sort)

mkdir -p protos/google/api
cp "$site"/google/api/{annotations,http,httpbody,field_behavior}.proto protos/google/api

# Built aside and swapped in, so that a bad .proto leaves the old stubs in place.
mkdir -p .cache
new=$(mktemp -d .cache/stubs.XXXXXX)
trap 'rm -rf "$new"' EXIT
# shellcheck disable=SC2086
python -m grpc_tools.protoc -Iprotos $protos --python_out="$new" --grpc_python_out="$new" \
  --mypy_out="quiet:$new" --mypy_grpc_out="quiet:$new" \
  --include_source_info --descriptor_set_out="$new/descriptors.binpb"
# Stubs carry no comments. The gateway takes them from this file for the OpenAPI document.
mv "$new/descriptors.binpb" "$new/shiftboss/"
python -P scripts/pack_protos.py "$new/shiftboss/protos.zip"
find "$new/shiftboss" -type d -exec touch {}/__init__.py \;
touch "$new/shiftboss/py.typed"
echo '"""Generated contracts. Run `make protos` to rewrite them."""' >"$new/shiftboss/__init__.py"
mkdir -p "$out"
[[ ! -e $out/shiftboss ]] || mv "$out/shiftboss" "$new/old"
mv "$new/shiftboss" "$out/"
PYTHONPATH=$out python -P scripts/openapi.py write "$(dirname "$out")/openapi.json"
