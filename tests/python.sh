# shellcheck shell=bash
# Sourced after deploy/common.sh: sets `python` to an interpreter with PyTorch, the tests' oracle.
# It is YOKE_PYTHON if that is set, and otherwise one that is made once in the user's cache.

export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
python=${YOKE_PYTHON:-$cache/python/bin/python}

make_python() {
    rm -rf "$cache/python"
    if find_conda >/dev/null; then
        say "installing PyTorch from conda-forge into $cache/python"
        conda_forge create "$cache/python" python=3.12 pip pytorch-cpu numpy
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

# Makes each argument, a Python module, importable. Add ==VERSION where a newer version could change
# what passes. Modules are installed in the cache, since the interpreter may not be ours to change.
need_modules() {
    local requirement folder
    for requirement; do
        [[ $requirement != *==* ]] && "$python" -c "import $requirement" 2>/dev/null && continue
        folder=$cache/$("$python" -c 'import sys; print(sys.implementation.cache_tag)')/$requirement
        if [[ ! -e $folder/complete ]]; then
            say "installing $requirement into $folder"
            "$python" -m pip install -q --upgrade --target "$folder" "$requirement" >&2
            touch "$folder/complete"
        fi
        export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
    done
}

# The versions that docs/trainers.md names, since the adapters override these libraries' internals.
model_libraries=(transformers==5.27.1 accelerate==1.16.0 lightning==2.6.6 peft==0.22.0 datasets==5.2.0
    lion-pytorch==0.2.5)

# Installs the libraries that the examples and the adapters' tests import. They must match PyTorch's
# version, so they go into the environment that make_python made, without upgrading its PyTorch.
# A YOKE_PYTHON is never changed: a test that needs a library that it lacks is skipped.
need_model_libraries() {
    local installed=$cache/python/has-model-libraries
    [[ -z ${YOKE_PYTHON:-} && $(cat "$installed" 2>/dev/null) != "${model_libraries[*]}" ]] || return 0
    local version
    version=$("$python" -c 'import torch; print(torch.__version__.partition("+")[0])')
    say "installing torchvision, transformers and Lightning into $cache/python"
    if [[ -d $cache/python/conda-meta ]]; then
        conda_forge install "$cache/python" --freeze-installed "pytorch==$version" 'torchvision=*=cpu*'
    else
        "$python" -m pip install -q "torch==$version" torchvision >&2
    fi
    # Without PYTHONPATH, or pip would count need_modules' folders as installed.
    PYTHONPATH='' "$python" -m pip install -q "${model_libraries[@]}" >&2
    # ultralytics asks for an OpenCV that needs a display's libraries.
    PYTHONPATH='' "$python" -m pip install -q opencv-python-headless >&2
    PYTHONPATH='' "$python" -m pip install -q --no-deps ultralytics==8.4.190 >&2
    echo "${model_libraries[*]}" >"$installed"
}

# Triton interprets the package's GPU kernels on a CPU, and compiles them without a card. A PyTorch
# for CUDA brings its own version, which must not be hidden.
need_triton() { "$python" -c 'import triton' 2>/dev/null || need_modules triton==3.7.1; }
