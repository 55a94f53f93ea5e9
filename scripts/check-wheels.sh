#!/bin/sh
# Checks that every pinned library that users install has a wheel, for each platform and Python.
set -eu
cd "$(dirname "$0")/.."
export MACOSX_DEPLOYMENT_TARGET=14.0

# The pins bind it, or it would pass by going back to some old release that has a wheel.
resolve() {
    platform=$1 python=$2 && shift 2
    "${UV:-uv}" pip compile --quiet --only-binary :all: --constraints requirements.txt \
        --python-platform "$platform" --python-version "$python" "$@" >/dev/null
}

# Not Intel Macs, for which cryptography has no wheel.
for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin; do
    for python in 3.11 3.12 3.13 3.14; do
        resolve $platform $python pyproject.toml --extra s3 --extra similar --extra scrapyd || {
            echo "Installing on $platform with Python $python would need a compiler." >&2
            exit 1
        }
    done
    echo "Every library has a wheel for $platform."
done

# The check must be able to fail, so give it a library that is known to lack a wheel.
echo cykooz-resizer | resolve aarch64-manylinux_2_28 3.11 - 2>&1 | grep -q 'no usable wheels' || {
    echo "cykooz.resizer was not refused for Linux on ARM. If it has a wheel now, use it there." >&2
    exit 1
}
