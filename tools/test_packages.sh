#!/usr/bin/env bash
# Install from an sdist, a wheel and the last commit, and run the demo outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# This builds the wheel from the sdist.
.venv/bin/python -m build --outdir "$work/dist" >"$work/build.log" || { cat "$work/build.log"; exit 1; }
cd "$work"
for source in dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
    rm -rf venv rtsim-demo.png
    "${PYTHON:-python3}" -m venv venv
    venv/bin/pip install --quiet --no-compile "$source"
    venv/bin/rtsim demo >/dev/null
    test -s rtsim-demo.png
    echo "The demo ran from $source."
done
