#!/usr/bin/env bash
# Installs DLBench's retired tools, each in an environment of its own: install.sh [mxnet] [caffe] [cntk]
# It needs x86-64, micromamba, and for CNTK Debian's libopenmpi3. Run it with benchlib's environment active.
set -euo pipefail
home=$(python -c 'from benchlib.components.extras import folder_of; print(folder_of("any").parent)')

conda() { micromamba "$1" --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${@:2}"; }

install_mxnet() {
    conda create python=3.11 pip
    "$folder/bin/python" -m pip install --quiet mxnet==1.9.1 numpy==1.23.5
}

install_caffe() {
    # PyPI's `caffe` is empty. This build imports only beside OpenCV 4.2, which its metadata does not say.
    conda create python=3.6 caffe
    conda install opencv=4.2
    conda install --no-deps caffe=1.0=py36h3167481_210
}

install_cntk() {
    conda create python=3.6 pip
    "$folder/bin/python" -m pip install --quiet cntk==2.7.post2
    # It asks for libraries by names that only these links provide.
    mkdir "$folder/links"
    local system=/usr/lib/x86_64-linux-gnu
    [ -e $system/libmpi.so.40 ] || { echo "CNTK needs: apt-get install libopenmpi3" >&2; exit 1; }
    ln -s $system/libmpi.so.40 "$folder/links/libmpi.so.12"
    ln -s $system/libmpi_cxx.so.40 "$folder/links/libmpi_cxx.so.1"
    ln -s ../lib/libpython3.6m.so.1.0 "$folder/links/"
}

[ $# -gt 0 ] || set -- mxnet caffe cntk
for tool in "$@"; do
    declare -F "install_$tool" >/dev/null || { echo "unknown tool $tool; choose from mxnet, caffe, cntk" >&2; exit 2; }
    folder="$home/$tool"
    echo "$tool: installing in $folder"
    rm -rf "$folder"
    "install_$tool"
    LD_LIBRARY_PATH="$folder/links" "$folder/bin/python" -W ignore -c "import $tool"
    touch "$folder/benchlib-ready"
done
