#!/usr/bin/env bash
# Makes an archive that runs from wherever it is unpacked. Its hosts need a C and C++ runtime as new
# as this machine's and, for GPUs, NVIDIA's driver and libraries: no Bazel and no ZeroMQ.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() { echo "Usage: deploy/package.sh [FILE.tar.xz]    (default: yoke.tar.xz)"; }

case $#:${1:-} in
0:) archive=yoke.tar.xz ;;
1:--help | 1:-h) usage; exit 0 ;;
1:[!-]*.tar.xz) archive=$1 ;;
*) usage >&2; exit 2 ;;
esac
[[ -w $(dirname -- "$archive") ]] || die "cannot write $archive; name a folder that is yours"

need_build_packages binutils patchelf xz-utils
staging=$(mktemp -d)
trap 'rm -rf "$staging" "$archive.partial"' EXIT
tree=$staging/yoke
"$root/deploy/install.sh" --prefix "$tree" 2>"$staging/log" || die "$(cat "$staging/log")"
programs=("$tree"/bin/* "$tree/lib/libyoke.so")

# Every host has these, and NVIDIA's libraries must get the host's own.
is_the_hosts() { [[ $1 =~ ^(ld-linux|lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so) ]]; }

bundle() {
    local name=$1 path=$2 package
    install -D -m 755 "$path" "$tree/lib/yoke/$name"
    # shellcheck disable=SC2016 # It is the loader that expands $ORIGIN.
    patchelf --set-rpath '$ORIGIN' "$tree/lib/yoke/$name"
    package=$(dpkg-query -S "*/$name" 2>/dev/null | sed 's/:.*//; q') || true
    if [[ -n $package && -e /usr/share/doc/$package/copyright ]]; then
        install -D -m 644 "/usr/share/doc/$package/copyright" "$tree/share/yoke/licences/$package"
    else
        say "warning: found no licence to ship with $name"
    fi
}

while read -r name path; do
    is_the_hosts "$name" || bundle "$name" "$path"
done < <(ldd "${programs[@]}" | awk '$2 == "=>" { print $1, $3 }' | sort -u)
for program in "${programs[@]}"; do
    strip --strip-debug "$program"
    # shellcheck disable=SC2016
    patchelf --set-rpath '$ORIGIN/../lib/yoke' "$program"
done

tar -c -C "$staging" --owner=0 --group=0 --sort=name yoke | xz -T0 >"$archive.partial"
mv -- "$archive.partial" "$archive"

newest() {
    objdump -p "${programs[@]}" "$tree"/lib/yoke/* | grep -o "$1_[0-9.]*" | sort -V | tail -n 1
}
builds=$(find "$tree/lib/yoke" -name 'libyoke_cuda*' -printf '%f\n' | sort | tr -dc '0-9\n' | xargs)
say "wrote $archive, $(du -h -- "$archive" | cut -f 1), for hosts with $(newest GLIBC) and $(newest GLIBCXX)"
if [[ -n $builds ]]; then
    say "it has builds for CUDA ${builds// / and }; on a host with a GPU, run yoke/bin/yoke-gpu-check"
else
    say "it has no GPU backend, since no toolkit was found; deploy/toolkits.sh fetches them"
fi
