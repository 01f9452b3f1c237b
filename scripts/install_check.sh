#!/usr/bin/env bash
# Installs the last commit from its git URL and from a built wheel, with no extras, and trains outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv venv
train='import sb3_pcl; print(sb3_pcl.PCL("MlpPolicy", "CartPole-v1").learn(1000).num_timesteps, sb3_pcl.__file__)'
venv/bin/pip install --quiet --constraint "$root/constraints.txt" "git+file://$root"
venv/bin/python -c "$train"

venv/bin/pip uninstall --quiet --yes sb3-pcl
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "git+file://$root"
venv/bin/pip install --quiet dist/*.whl
venv/bin/python -c "$train"
test -f venv/lib/*/site-packages/sb3_pcl/py.typed
