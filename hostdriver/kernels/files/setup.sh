#!/bin/sh
# Finishes the kernels. It runs as root inside the image, on Linux and FreeBSD alike.
# Any change in this folder, even to a comment, makes every host build code-interpreter-v1 again.
set -eu
cd /usr/local/lib/coppice

specs=/usr/local/share/jupyter/kernels
python=$(command -v python3)
for spec in specs/*; do
	mkdir -p "$specs/${spec##*/}"
	sed "s|@PYTHON@|$python|" "$spec/kernel.json" >"$specs/${spec##*/}/kernel.json"
done
rm -r specs
# As in the rest of /usr/local, user may install here.
chmod a+rwx /usr/local/share/jupyter "$specs"

esbuild node/*.mts --outdir=node --out-extension:.js=.mjs --log-level=warning
python3 -m compileall -q coppice_kernels
chmod -R u=rwX,go=rX .

# Without this cache, each sandbox's first figure would wait for a search of all fonts.
python3 -c 'import matplotlib.pyplot'
mkdir -p /home/user/.cache
cp -R /root/.cache/matplotlib /home/user/.cache/
chown -R user:user /home/user/.cache

# A kernel that cannot start fails the build, rather than a sandbox's first cell.
python3 -c 'import pandas, jupyter_client, coppice_kernels.charts, coppice_kernels.python, coppice_kernels.bash, coppice_kernels.node'
node --expose-internals node/rewrite.mjs
