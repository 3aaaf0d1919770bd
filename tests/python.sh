# shellcheck shell=bash
# Sourced after deploy/common.sh: sets `python` to an interpreter with PyTorch, the tests' oracle.
# It is YOKE_PYTHON if that is set, and otherwise one that is made once in the user's cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/yoke
python=${YOKE_PYTHON:-$cache/python/bin/python}

make_python() {
    rm -rf "$cache/python"
    if command -v micromamba >/dev/null; then
        say "installing PyTorch from conda-forge into $cache/python"
        micromamba create -y -q -p "$cache/python" --override-channels -c conda-forge \
            python=3.12 pip pytorch-cpu numpy >&2
    else
        need_packages python3-venv
        say "installing PyTorch with pip into $cache/python"
        python3 -m venv "$cache/python"
        "$python" -m pip install -q torch numpy >&2
    fi
    touch "$cache/python/complete"
}

[[ -n ${YOKE_PYTHON:-} || -e $cache/python/complete ]] || make_python
"$python" -c 'import torch' || die "$python has no PyTorch; unset YOKE_PYTHON to have one installed"

# Smaller modules go beside the interpreter, which may be someone else's, and not into it.
extras=$cache/extras-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
export PYTHONPATH=$extras:${root:?}${PYTHONPATH:+:$PYTHONPATH}

# Each argument is a pip requirement whose name is also its module's.
need_modules() {
    local requirement
    for requirement; do
        "$python" -c "import ${requirement%%[=<>]*}" 2>/dev/null && continue
        say "installing $requirement into $extras"
        "$python" -m pip install -q --disable-pip-version-check --upgrade --target "$extras" \
            "$requirement" >&2
    done
}
