#!/usr/bin/env bash
# Prepares a machine to build Elman, and does nothing where nothing is missing.
#
#   scripts/setup.sh "" [testing]        makes .venv, with PyTorch and the development tools; for testing,
#                                        also build-triton, with Triton Inference Server
#   scripts/setup.sh PYTHON [testing]    only checks that interpreter, and installs nothing into it
#
# As root, it also installs missing Debian packages. Otherwise CMake fetches the C++ libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${1:-}
testing=${2:-}

fail() {
  echo "setup: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }
has_header() { has c++ && echo "#include <$1>" | c++ -x c++ -M - >/dev/null 2>&1; }
has_libpython() { compgen -G '/usr/lib/*/libpython3.*.so.1.0' >/dev/null; }
has_cmake() { has cmake && printf '3.25\n%s\n' "$(cmake --version | awk 'NR == 1 { print $3 }')" | sort -CV; }

install_debian_packages() {
  local missing=()
  has c++ || missing+=(g++)
  has cmake || missing+=(cmake ninja-build)
  has_header spdlog/version.h || missing+=(libspdlog-dev)
  has_header CLI/Version.hpp || missing+=(libcli11-dev)
  has_header nlohmann/json_fwd.hpp || missing+=(nlohmann-json3-dev)
  has_header xxhash.h || missing+=(libxxhash-dev)
  [[ -z $testing ]] || has_header gtest/gtest.h || missing+=(libgtest-dev)
  [[ -z $testing ]] || has_header gmock/gmock.h || missing+=(libgmock-dev)
  [[ -n $python ]] || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  [[ -n $python || -z $testing ]] || has_libpython || missing+=(libpython3-dev)  # for Triton's Python backend
  [[ -z $testing ]] || has curl || missing+=(curl)
  ((${#missing[@]})) || return 0

  echo "setup: installing ${missing[*]}" >&2
  if ! { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"; }; then
    echo "setup: apt-get failed, so CMake will fetch the libraries that it does not find" >&2
  fi
}

pip_install() { .venv/bin/python -m pip install --disable-pip-version-check --quiet "$@"; }

# uv downloads and unpacks PyTorch's gigabytes in parallel. It does not read pip's settings, so it is told pip's index.
install_requirements() {
  local index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null)}
  if ! { pip_install uv && .venv/bin/uv pip install --quiet --python .venv/bin/python ${index:+--default-index "$index"} \
    -r scripts/requirements.txt; }; then
    echo "setup: uv failed, so pip will install them" >&2
    pip_install -r scripts/requirements.txt
  fi
}

make_venv() {
  if ! cmp -s scripts/requirements.txt .venv/requirements.txt; then
    echo "setup: installing PyTorch and the development tools into .venv" >&2
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv || fail "python3 -m venv failed; install Python 3.10 or later with venv"
    install_requirements
    cp scripts/requirements.txt .venv/requirements.txt
  fi
  PATH=$PWD/.venv/bin:$PATH
  has_cmake || pip_install 'cmake>=3.25'
  has ninja || pip_install ninja
  echo "$PWD/python" >"$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/elman.pth"
}

# Arguments: a module, and the package that provides it.
require_module() {
  "$python" -c "import importlib.util, sys; sys.exit(importlib.util.find_spec('$1') is None)" ||
    fail "$python lacks $2. Install it there, or leave out PYTHON= to use .venv"
}

check_interpreter() {
  has "$python" || fail "PYTHON=$python is not a program"
  require_module torch PyTorch
  if [[ -n $testing ]]; then
    require_module pytest pytest
    require_module pytest_timeout pytest-timeout
    require_module xdist pytest-xdist
    require_module scipy SciPy
    require_module safetensors safetensors
    require_module xxhash xxhash
  fi
}

if ((EUID == 0)) && has apt-get; then
  install_debian_packages
fi
has c++ || fail "there is no C++ compiler; install g++ 12 or later"
if [[ -n $python ]]; then
  check_interpreter
else
  make_venv
  # Exit code 3 means that this machine cannot run the server. The script says why, and the server's tests are skipped.
  [[ -z $testing ]] || scripts/install_triton.sh build-triton .venv/bin/python || (($? == 3))
fi
has_cmake || fail "CMake 3.25 or later is needed"
