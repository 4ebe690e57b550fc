#!/usr/bin/env bash
# wine.sh WHEEL FOLDER makes FOLDER/python: conda-forge's Windows Python under Wine, with Plait's wheel, the extra
# `test` and Microsoft's MPI. It needs Debian 12 on x86-64, uv and micromamba. It installs nothing on the host.
# Give that Python pipes, not files: echo | FOLDER/python ... 2>&1 | cat
set -euo pipefail
wheel=$(realpath "$1")
mkdir -p "$2"
cd "$2"
here=$PWD

mkdir -p lists/partial debs/archives/partial root prefix/drive_c/windows/system32
apt=(-qq -o Dir::State::Lists="$here/lists" -o Dir::Cache="$here/debs" -o APT::Sandbox::User=root)
apt-get "${apt[@]}" update
apt-get "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends wine64 libwine libz-mingw-w64
for package in debs/archives/*.deb; do
    dpkg -x "$package" root
done
ln -sf wineserver64 root/usr/lib/wine/wineserver
cp root/usr/x86_64-w64-mingw32/lib/zlib1.dll prefix/drive_c/windows/system32/

micromamba create --quiet --yes --prefix "$here/py" --platform win-64 --channel conda-forge python=3.11 msmpi
# Later releases of safetensors need bcryptprimitives.dll, which Wine 8 lacks.
uv pip install --quiet --target py/Lib/site-packages --only-binary :all: \
    --python-version 3.11 --python-platform x86_64-pc-windows-msvc "${wheel}[mpi,test]" safetensors==0.4.1

# Microsoft's C and C++ libraries replace Wine's, which lack functions that NumPy needs and crash at C++ exceptions.
cat >python <<END
#!/bin/sh
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=d;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
export WINEPREFIX=$here/prefix WINEDEBUG=-all WINESERVER=$here/root/usr/lib/wine/wineserver64
export LD_LIBRARY_PATH=$here/root/usr/lib/x86_64-linux-gnu WINEDLLPATH=$here/root/usr/lib/x86_64-linux-gnu/wine
export WINEPATH="Z:$here/py;Z:$here/py/Library/bin" PLAIT_CACHE=Z:$here/kernels
exec $here/root/usr/lib/wine/wine64 $here/py/python.exe "\$@"
END
chmod +x python
