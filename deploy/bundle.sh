# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets `root` and `conda_toolchain`.
# Sourced by install.sh: copies the libraries that an installation needs into it, so that it can be
# moved to any host whose glibc is as new as the toolchain's.

is_glibc() { [[ $1 =~ ^(ld-linux|lib(c|m|dl|rt|pthread|resolv|util)\.so) ]]; }

# A copy has a name of its own, or a process that had loaded the host's library would use that one.
bundled_name() { echo "${1/.so/-yoke.so}"; }

# ship_debian_licence NAME FOLDER: copies a library's licence, and prints the library's origin.
ship_debian_licence() {
    local package
    package=$(dpkg-query -S "*/$1" 2>/dev/null | sed 's/:.*//; q') || true
    if [[ -n $package && -e /usr/share/doc/$package/copyright ]]; then
        install -D -m 644 "/usr/share/doc/$package/copyright" "$2/$package"
        dpkg-query -W -f '${Package} ${Version}\n' "$package" | head -n 1
    else
        say "warning: found no licence to ship with $1"
        echo unknown
    fi
}

# As ship_debian_licence. What this toolchain builds is for handing on, so it refuses a library whose
# licence would bind Yoke or its users' programs.
ship_conda_licence() {
    local file record package licence texts
    file=$(realpath "$conda_toolchain/lib/$1") # The link may belong to another package.
    record=$(grep -lF "\"lib/${file##*/}\"" "$conda_toolchain"/conda-meta/*.json | head -n 1) ||
        die "$1 is not from $conda_toolchain; delete that folder, then try again"
    package=$(basename "$record" .json)
    licence=$(conda_field "$record" license)
    if [[ $licence == *"WITH GCC-exception"* ]]; then
        # GCC's packages have only the exception. binutils has the licence that it is an exception to.
        texts=("$conda_toolchain/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
            "$conda_toolchain"/licences/binutils_impl*/COPYING3)
    elif [[ $licence =~ (^|[^L])GPL ]]; then
        die "$1 of $package is under $licence, and must not be bundled; in deploy/toolchain.sh," \
            "name a version of the package that needs it which does not"
    else
        texts=("$conda_toolchain/licences/$package"/*)
    fi
    mkdir -p "$2/$package"
    cp -r "${texts[@]}" "$2/$package" ||
        die "found no licence to ship with $1; delete $conda_toolchain, then try again"
    echo "$package of conda-forge: $licence"
}

bundle_libraries() {
    local tree=$1 name path origin file renames=()
    local programs=("$tree"/bin/{yoke,yoke-gpu-check} "$tree/lib/libyoke.so")
    local licences=$tree/share/yoke/licences needed libraries=() backends
    mapfile -t backends < <(find "$tree/lib/yoke" -name 'libyoke_cuda*.so')
    needed=$(env -u LD_LIBRARY_PATH -u LD_PRELOAD ldd "${programs[@]}" |
        awk '$2 == "=>" { print $1, $3 }' | sort -u -k 1,1)
    mkdir -p "$licences"
    cp "$root/deploy/bundled_libraries.txt" "$licences/README"
    while read -r name path; do
        ! is_glibc "${name##*/}" || continue
        [[ -f $path ]] || die "the loader cannot find $name; install it, then try again"
        libraries+=("$tree/lib/yoke/$(bundled_name "$name")")
        renames+=(--replace-needed "$name" "$(bundled_name "$name")")
        install -m 755 "$path" "${libraries[-1]}"
        if [[ $YOKE_TOOLCHAIN == conda ]]; then
            origin=$(ship_conda_licence "$name" "$licences")
        else
            origin=$(ship_debian_licence "$name" "$licences")
        fi
        printf '%-32s%s\n' "${libraries[-1]##*/}" "$origin" >>"$licences/README"
    done <<<"$needed"

    local files=("${programs[@]}" "${backends[@]}" "${libraries[@]}")
    run_tool strip --strip-debug "${files[@]}"
    "$root/bazel-bin/tools/isolate_runtime" "${files[@]}"
    run_tool patchelf "${renames[@]}" "${files[@]}"
    for file in "${libraries[@]}"; do run_tool patchelf --set-soname "${file##*/}" "$file"; done
    # shellcheck disable=SC2016 # It is the loader that expands $ORIGIN.
    run_tool patchelf --set-rpath '$ORIGIN' "${backends[@]}" "${libraries[@]}"
    # shellcheck disable=SC2016
    run_tool patchelf --set-rpath '$ORIGIN/../lib/yoke' "${programs[@]}"
}
