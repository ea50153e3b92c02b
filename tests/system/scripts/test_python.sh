#!/usr/bin/env bash
# The Python package's tests, against the daemon that is named.
set -euo pipefail

if [[ -z ${HOTROW_TEST_PYTHON:-} ]]; then
    echo "python: skipped: HOTROW_TEST_PYTHON names no interpreter"
    exit 77
fi
cd "$(dirname "${BASH_SOURCE[0]}")/../../../clients/python"
HOTROW_TEST_DAEMON=$1 exec "$HOTROW_TEST_PYTHON" -B -m pytest -q -p no:cacheprovider
