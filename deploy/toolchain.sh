# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets `root` and `cache`.
# Sourced by common.sh: chooses, installs and runs a toolchain, which is a compiler, a Bazel and the
# libraries that Yoke links. YOKE_TOOLCHAIN names one, and otherwise choose_toolchain decides.
#
#   system  Debian's packages, or the user's own Bazel (YOKE_BAZEL) and the machine's libraries
#   conda   conda-forge's packages in the user's cache. It needs no root, and builds for glibc 2.28.

system_packages=(g++ libdnnl-dev libgif-dev libjansson-dev libjpeg-dev libpng-dev libprotobuf-c-dev
    libtiff-dev libutf8proc-dev libwebp-dev libyaml-dev libzmq3-dev libxxhash-dev libzip-dev
    protobuf-c-compiler zlib1g-dev)
[[ -n ${YOKE_BAZEL:-} ]] || system_packages+=(bazel-bootstrap)

# GCC 14 is the newest that CUDA 12 accepts.
conda_packages=(bazel=9 binutils cmocka conda-gcc-specs giflib gxx=14 jansson libjpeg-turbo libpng
    libtiff libutf8proc libwebp-base libzip 'onednn=3.*=omp*' patchelf protobuf-c
    sysroot_linux-64=2.28 xxhash xz yaml zeromq zlib)
conda_toolchain=$cache/toolchain
# The Debian packages, beyond system_packages, whose work the conda toolchain does.
conda_replaces=" binutils ca-certificates libcmocka-dev patchelf xz-utils "

# The system toolchain is tested on Debian. Other distributions' Bazel may be too old, or absent.
choose_toolchain() {
    if [[ -n ${YOKE_BAZEL:-} || -z $(missing_packages "${system_packages[@]}") ]]; then
        echo system
    elif may_use_apt && { grep -qsx ID=debian /etc/os-release || ! find_conda >/dev/null; }; then
        echo system
    else
        echo conda
    fi
}

# It is exported so that the scripts that this one starts make the same choice.
export YOKE_TOOLCHAIN=${YOKE_TOOLCHAIN:-$(choose_toolchain)}
case $YOKE_TOOLCHAIN in
system) bazel=("${YOKE_BAZEL:-/usr/bin/bazel}") ;;
conda)
    # conda-forge's `bazel` is a script that splits arguments at spaces and keeps no server. The
    # programs that Bazel has unpacked in share/bazel find their libraries only from there.
    bazel=(env "JAVA_HOME=$conda_toolchain/lib/jvm" "CC=$conda_toolchain/bin/gcc"
        "CXX=$conda_toolchain/bin/g++" "AR=$conda_toolchain/bin/ar"
        "NVCC_CCBIN=$conda_toolchain/bin/g++" "$conda_toolchain/bin/bazel-real"
        "--output_user_root=$conda_toolchain/share/bazel" "--bazelrc=$conda_toolchain/bazelrc")
    ;;
*) die "YOKE_TOOLCHAIN is \"$YOKE_TOOLCHAIN\"; set it to system or conda, or unset it" ;;
esac

# Prints a text field of one of conda's records of the installed packages.
conda_field() { sed -n "s/^ *\"$2\": \"\(.*\)\",\?\$/\1/p" "$1" | head -n 1; }

set_up_conda_toolchain() {
    # With a disk cache, Bazel would leave intermediate files there, and the tests read some of them.
    echo "build --action_env=PATH=$conda_toolchain/bin:/usr/bin:/bin --remote_download_all" \
        >"$conda_toolchain/bazelrc"
    # conda-forge's protobuf-c has only the plugin, which protoc finds on PATH.
    [[ -e $conda_toolchain/bin/protoc-c ]] || ln -s protoc "$conda_toolchain/bin/protoc-c"
    # Java brings GNU libiconv, whose header would hide glibc's.
    rm -f "$conda_toolchain/include/iconv.h"
    # The licences' texts are only in conda's cache of packages, which users clear.
    local record texts
    mkdir "$conda_toolchain/licences"
    for record in "$conda_toolchain"/conda-meta/*.json; do
        texts=$(conda_field "$record" extracted_package_dir)/info/licenses
        [[ ! -d $texts ]] || cp -r "$texts" "$conda_toolchain/licences/$(basename "$record" .json)"
    done
}

# Installs the toolchain, and any other Debian packages named as arguments.
# shellcheck disable=SC2120 # The arguments are optional.
need_build_packages() {
    if [[ $YOKE_TOOLCHAIN == system ]]; then
        need_packages "${system_packages[@]}" "$@"
        command -v "${bazel[0]}" >/dev/null ||
            die "there is no Bazel at ${bazel[0]}; install Bazel 4 or 9, and set YOKE_BAZEL to its path"
        need_programs protoc-c
        return
    fi
    if [[ ! -e $conda_toolchain/complete ]] && ! find_conda >/dev/null; then
        local debian=
        ! command -v apt-get >/dev/null || debian="; or, on Debian, have root run: apt-get install \
$(missing_packages "${system_packages[@]}" "$@" | xargs)"
        die "the compiler and the libraries come from conda-forge, which needs micromamba, mamba or" \
            "conda on PATH; load your cluster's module for one, or install Miniforge, which needs no" \
            "root$debian"
    fi
    [[ $conda_toolchain != *[[:space:]]* ]] ||
        die "conda-forge's compiler cannot work in $conda_toolchain; set XDG_CACHE_HOME to a folder" \
            "whose path has no spaces"
    need_environment "$conda_toolchain" set_up_conda_toolchain "${conda_packages[@]}"
    local package others=()
    for package; do
        [[ $conda_replaces == *" $package "* ]] || others+=("$package")
    done
    need_packages "${others[@]}"
}

# Runs one of the toolchain's programs, such as patchelf.
run_tool() {
    local program=$1
    [[ $YOKE_TOOLCHAIN != conda ]] || program=$conda_toolchain/bin/$1
    need_programs "$program"
    "$program" "${@:2}"
}

run_bazel() {
    local quiet=(--show_result=0)
    [[ $1 != query && $1 != info ]] || quiet=()
    (cd "$root" && "${bazel[@]}" "$1" "${quiet[@]}" --show_progress_rate_limit=5 \
        --noshow_loading_progress "${@:2}")
}

# Bazel's server would otherwise stay for minutes, and hold half a gigabyte.
stop_bazel() { (cd "$root" && "${bazel[@]}" shutdown) || true; }
