# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets `cache`.
# Sourced after common.sh: exports YOKE_FASHION_MNIST, a folder with Fashion-MNIST's four files.
# Unless the user has set it, that is the folder of Debian's package, or else one in the cache, which
# is filled from the dataset's own site or from the mirror that YOKE_FASHION_MNIST_URL names.

debian_fashion_mnist=/usr/share/datasets/fashion-mnist

# The SHA-256 sums are of the unpacked contents, because Debian packs the files differently.
fashion_mnist_files="\
train-images-idx3-ubyte.gz c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
train-labels-idx1-ubyte.gz bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
t10k-images-idx3-ubyte.gz 5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
t10k-labels-idx1-ubyte.gz 0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"

has_fashion_mnist() {
    local name
    while read -r name _; do [[ -r $1/$name ]] || return 1; done <<<"$fashion_mnist_files"
}

# Unpacks Debian's package into a folder. Unlike installing it, this needs no root.
unpack_fashion_mnist() (
    staging=$(mktemp -d "$1/partial-XXXXXX") && cd "$staging" || exit
    trap 'rm -rf "$staging"' EXIT
    apt-get -qq download dataset-fashion-mnist && dpkg-deb -x ./*.deb . &&
        mv ".$debian_fashion_mnist"/*.gz "$1"
)

download_fashion_mnist() {
    local url=${YOKE_FASHION_MNIST_URL:-https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion}
    local name sum partial=$1/partial-$$
    local remedy="put its four files in a folder, and set YOKE_FASHION_MNIST to that folder"
    need_programs curl
    say "downloading Fashion-MNIST, 30 MB, into $1"
    while read -r name sum; do
        [[ ! -e $1/$name ]] || continue
        if ! curl -fsSL --connect-timeout 30 --max-time 900 -o "$partial" "$url/$name" ||
            [[ $(gzip -dc <"$partial" | sha256sum) != "$sum "* ]]; then
            rm -f "$partial"
            die "could not get Fashion-MNIST's $name from $url; $remedy"
        fi
        mv "$partial" "$1/$name"
    done <<<"$fashion_mnist_files"
}

if [[ -n ${YOKE_FASHION_MNIST:-} ]]; then
    has_fashion_mnist "$YOKE_FASHION_MNIST" ||
        die "YOKE_FASHION_MNIST is $YOKE_FASHION_MNIST, which lacks some of Fashion-MNIST's four" \
            "files, such as train-images-idx3-ubyte.gz; put them there, or unset it"
    YOKE_FASHION_MNIST=$(realpath -- "$YOKE_FASHION_MNIST")
else
    if [[ $YOKE_TOOLCHAIN == system ]] && may_use_apt; then
        (need_packages dataset-fashion-mnist) || true # The cache serves instead.
    fi
    YOKE_FASHION_MNIST=$debian_fashion_mnist
    has_fashion_mnist "$YOKE_FASHION_MNIST" || YOKE_FASHION_MNIST=$cache/fashion-mnist
    if ! has_fashion_mnist "$YOKE_FASHION_MNIST"; then
        mkdir -p "$YOKE_FASHION_MNIST"
        unpack_fashion_mnist "$YOKE_FASHION_MNIST" &>/dev/null ||
            download_fashion_mnist "$YOKE_FASHION_MNIST"
    fi
fi
export YOKE_FASHION_MNIST
