#!/usr/bin/env bash
# Builds FOLDER/python, a command that runs a 64-bit Arm Python with nnrt's dependencies under qemu.
# It needs Debian 12, and root unless the package qemu-user is installed.
set -euo pipefail
folder=$(realpath -m "${1:?usage: arm_python.sh FOLDER}")
system=$folder/system downloads=$folder/apt
project=$(dirname "$0")/../pyproject.toml
python=${PYTHON:-python3}

if ! command -v qemu-aarch64 >/dev/null; then
    apt-get -qq update
    apt-get -qq install --no-install-recommends qemu-user
fi

# With its own lists and an empty status, apt fetches every dependency and leaves this system alone.
mkdir -p "$downloads/lists/partial" "$downloads/archives/partial" "$system"
cat >"$downloads/settings" <<END
APT { Architecture "arm64"; Architectures { "arm64"; }; Install-Recommends "false"; };
Dir { Cache "$downloads"; State { lists "$downloads/lists"; status "/dev/null"; }; };
END
apt-get -qq -c "$downloads/settings" update
apt-get -qq -c "$downloads/settings" install --download-only python3.11 libstdc++6
find "$downloads/archives" -name '*.deb' -exec dpkg-deb --extract {} "$system" ';'
rm -r "$downloads"

"$python" - "$project" >"$folder/requirements.txt" <<'END'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], "pytest", "pytest-xdist", sep="\n")
END
"$python" -m pip install --quiet --upgrade --no-compile --requirement "$folder/requirements.txt" \
    --target "$system/usr/lib/python3/dist-packages" --only-binary :all: --python-version 3.11 \
    --platform=manylinux{2014,_2_24,_2_26,_2_27,_2_28,_2_34}_aarch64

# -0 sets sys.executable, so the processes that nnrt and its tests start come through here too.
cat >"$folder/python" <<END
#!/bin/sh
PYTHONHOME="$system/usr" exec qemu-aarch64 -L "$system" -0 "\$0" "$system/usr/bin/python3.11" "\$@"
END
chmod +x "$folder/python"
