#!/usr/bin/env bash
# arm64.sh WHEEL FOLDER makes FOLDER/python: Debian's ARM Python under qemu, with Plait's wheel and the tools for tests.
# It needs Debian 12 on x86-64, and uv. It installs nothing on the host.
set -euo pipefail
wheel=$(realpath "$1")
mkdir -p "$2"
cd "$2"
here=$PWD

mkdir -p lists/partial debs/archives/partial root qemu
touch status
apt=(-qq -o Dir::State::Lists="$here/lists" -o Dir::State::status="$here/status" -o Dir::Cache="$here/debs"
    -o APT::Architecture=arm64 -o APT::Architectures::=amd64 -o APT::Architectures::=arm64 -o APT::Sandbox::User=root)
apt-get "${apt[@]}" update
apt-get "${apt[@]}" install --yes --download-only --no-install-recommends python3.11:arm64 libstdc++6:arm64
for package in debs/archives/*.deb; do
    dpkg -x "$package" root
done
apt-get "${apt[@]}" download qemu-user-static:amd64
dpkg -x qemu-user-static_*.deb qemu

uv pip install --quiet --target root/usr/lib/python3/dist-packages --only-binary :all: \
    --python-version 3.11 --python-platform aarch64-manylinux_2_28 "$wheel" filelock hypothesis pytest pytest-xdist

# With -0, sys.executable is this script, so that the processes which tests start are emulated too.
cat >python <<END
#!/bin/sh
export PYTHONHOME=$here/root/usr
exec $here/qemu/usr/bin/qemu-aarch64-static -cpu neoverse-n1 -L $here/root -0 $here/python $here/root/usr/bin/python3.11 "\$@"
END
chmod +x python
