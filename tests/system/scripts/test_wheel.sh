#!/usr/bin/env bash
# test_wheel.sh BUILD, after ./run wheel: in a new environment outside the checkout, the wheels and
# then the repository's URL each run the README's Python example, and the command.
set -euo pipefail
root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../..")
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

awk '/^```/ { if (inside) exit; inside = $0 == "```python"; next } inside' "$root/README.md" >example.py
cat >>example.py <<'END'
assert model[0].attached
with open("/proc/self/maps") as maps:
    assert "site-packages/hotrow_server/lib/libhotrow.so" in maps.read()
END

# install_and_run REQUIREMENT...: the environment sees only the PyTorch of the tests' Python.
install_and_run() {
    "${HOTROW_TEST_PYTHON:-python3}" -m venv --clear --system-site-packages environment
    environment/bin/pip install --quiet --disable-pip-version-check "$@" || fail "pip install $*"
    local PATH=$work/environment/bin:/usr/bin:/bin
    start hotrowd --state-dir none
    run_main_job
    stop
    if python -c 'import torch' 2>/dev/null; then
        python -W error::UserWarning:hotrow example.py >log 2>&1 || fail "the README's example"
    else
        echo "${0##*/}: skipped: the README's example, since there is no PyTorch"
    fi
    [[ ! -e $XDG_STATE_HOME ]] || fail "a daemon left its state in the user's home"
}

wheels=$build/wheels
install_and_run "$(echo "$wheels"/hotrow-*.whl)[server]" "$wheels"/hotrow_server-*.whl
outside=$(ldd environment/lib/*/site-packages/hotrow_server/{bin/*,lib/libhotrow.so.0} |
    grep '=>' | grep -v hotrow_server.libs | grep -vE 'lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+)\.so' || true)
[[ -z $outside ]] || fail "the wheel needs libraries of the host: $outside"

# Unoptimised, since only the way of building is in question.
export SKBUILD_CMAKE_BUILD_TYPE=Debug CMAKE_ARGS=-DHOTROW_CUDA=OFF
install_and_run "hotrow[server] @ git+file://localhost$root#subdirectory=clients/python" \
    "hotrow-server @ git+file://localhost$root#subdirectory=packaging/wheel"
