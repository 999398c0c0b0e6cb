#!/bin/sh
# Builds an environment for `--compiler FOLDER` that holds the Ascend back end of 31 August 2026.
#
# That build was published for aarch64 only, as ascendnpu-ir 1.2.0; the x86-64 wheel of the same version is
# another compiler. So on aarch64, `--compiler 1.2.0` is enough. On x86-64 the build runs, unmodified, under
# QEMU, for which Debian needs:
#   apt install qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross
set -eu

[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
[ ! -e "$1" ] || { echo "$1 already exists. Name a new folder." >&2; exit 2; }
python=${PYTHON:-python3.11}
libraries=/usr/aarch64-linux-gnu
command -v "$python" >/dev/null || { echo "There is no $python. Set PYTHON to a Python 3.10 or 3.11." >&2; exit 2; }
if [ "$(uname -m)" != aarch64 ] && ! { command -v qemu-aarch64-static >/dev/null && [ -e $libraries/lib/libstdc++.so.6 ]; }; then
    echo "Run first: apt install qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross" >&2
    exit 2
fi

"$python" -m venv "$1"
folder=$(cd "$1" && pwd)
trap 'rm -rf "$folder"' EXIT
packages=$(echo "$folder"/lib/python3.*/site-packages)
"$folder/bin/pip" install --quiet --no-deps triton-ascend==3.2.0 numpy==1.26.4 pybind11==2.13.6 setuptools==75.8.0
"$folder/bin/pip" install --quiet --no-deps --target "$packages" --platform manylinux_2_28_aarch64 ascendnpu-ir==1.2.0

if [ "$(uname -m)" != aarch64 ]; then
    # The cross packages lack zlib. apt fetches it with lists of its own, which leaves the system as it is.
    mkdir -p "$folder/apt/lists/partial"
    (
        cd "$folder/apt"
        set -- -qq -o APT::Architectures=arm64 -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" \
            -o APT::Sandbox::User="$(id -un)"
        apt-get "$@" update
        apt-get "$@" download zlib1g:arm64
        dpkg-deb --extract zlib1g_*.deb zlib
        mkdir ../aarch64 && find zlib -name libz.so.1 -exec cp {} ../aarch64 \;
    )
    rm -r "$folder/apt"
    for name in bishengir-compile bishengir-opt; do
        # The compiler finds its library from its own path, which -0 keeps.
        cat >"$folder/bin/$name" <<END
#!/bin/sh
folder=\$(dirname "\$(dirname "\$0")")
program=\$folder/${packages#"$folder"/}/ascendnpuir/bin/$name
exec qemu-aarch64-static -L $libraries -E LD_LIBRARY_PATH="\$folder/aarch64" -0 "\$program" "\$program" "\$@"
END
        chmod +x "$folder/bin/$name"
    done
    "$folder/bin/bishengir-compile" --version
fi
trap - EXIT
echo "Ready: ablate run --compiler $folder"
