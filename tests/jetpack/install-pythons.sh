#!/usr/bin/env bash
# Makes the two Pythons of tests/jetpack in .tools/jetpack, unless they are up to date.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=$PWD/.tools/jetpack
made_from=$(cat pyproject.toml tests/jetpack/{install-pythons.sh,ubuntu.txt} | sha256sum)
[[ $(cat "$folder/made-from" 2>/dev/null) != "$made_from" ]] || exit 0
rm -rf "$folder"

create() { micromamba create --yes --quiet --no-pyc --prefix "$folder/$1" --channel conda-forge python=3.10 pip "${@:2}"; }
pip() { "$folder/$1/bin/python" -m pip "$2" --quiet --only-binary :all: "${@:3}"; }
export PIP_ROOT_USER_ACTION=ignore

# JetPack 6's system Python, whose `venv` starts each environment with Ubuntu's pip and setuptools.
create system
pip system install --no-compile --no-deps --requirement tests/jetpack/ubuntu.txt
ensurepip=$folder/system/lib/python3.10/ensurepip
pip system download --no-deps --dest "$ensurepip/_bundled" pip==22.0.2 setuptools==59.6.0
sed -i -E 's/^(_PIP_VERSION =).*/\1 "22.0.2"/; s/^(_SETUPTOOLS_VERSION =).*/\1 "59.6.0"/' "$ensurepip/__init__.py"

# The lowest release of each dependency that pyproject.toml allows. PyPI's PyTorch would bring gigabytes of CUDA.
create lowest tomli 'pytorch=2.8.0=cpu_generic*'
"$folder/lowest/bin/python" - >"$folder/lowest.txt" <<'PYTHON'
import pathlib, tomli
project = tomli.loads(pathlib.Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
print("\n".join(project["dependencies"] + extras["cuda12"] + extras["torch"]).replace(">=", "=="))
PYTHON
pip lowest install --no-compile --requirement "$folder/lowest.txt"

echo "$made_from" >"$folder/made-from"
