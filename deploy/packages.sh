# shellcheck shell=bash
# Sourced by common.sh: installs packages, from Debian with apt-get or from conda-forge.

# Prints those of the named Debian packages that are not installed.
missing_packages() {
    local package
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            echo "$package"
    done
}

# Whether this user may run apt-get. YOKE_NO_SUDO forbids sudo, for callers that would hide its
# password prompt. Clusters have a sudo that few may use, so it must be known to be allowed.
may_use_apt() {
    command -v apt-get >/dev/null || return 1
    ((EUID != 0)) || return 0
    [[ -z ${YOKE_NO_SUDO:-} ]] && command -v sudo >/dev/null || return 1
    [[ " $(id -nG) " =~ \ (sudo|admin|wheel)\  ]] || sudo -n -l apt-get &>/dev/null
}

# Installs the named Debian packages that are missing. Where that is not allowed, it names them, and
# leaves it to the caller to check for what it cannot do without.
need_packages() {
    local missing as_root=()
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0
    if ! may_use_apt; then
        say "this account cannot use apt-get, so some steps may lack the likes of: ${missing[*]}"
        return
    fi
    ((EUID == 0)) || as_root=(sudo)
    say "installing${as_root[*]:+ with sudo}: ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    # One broken apt source need not stop an install from the other sources.
    "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists at hand"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
        die "could not install: ${missing[*]}"
}

need_programs() {
    local program
    for program; do
        command -v "$program" >/dev/null ||
            die "this needs $program, which is not on PATH; install it, then try again"
    done
}

# Prints the path of micromamba, mamba or conda. In a user's shell these are often functions, whose
# programs are not on PATH but are named by a variable.
find_conda() {
    local program
    for program in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
        ! command -v "$program" || return 0
    done
    return 1
}

# conda_forge create|install FOLDER ARGUMENT...
conda_forge() {
    local conda
    conda=$(find_conda) ||
        die "$2 comes from conda-forge, which needs micromamba, mamba or conda on PATH; load your" \
            "cluster's module for one, or install Miniforge, which needs no root"
    "$conda" "$1" -y -q -p "$2" --override-channels -c conda-forge "${@:3}" >&2
}

# need_environment FOLDER SETUP PACKAGE...
# Makes a conda environment and runs the command SETUP, unless that has been done for these packages.
# The packages are those that run on glibc 2.28, whatever this machine has.
need_environment() {
    local folder=$1 setup=$2 packages=("${@:3}")
    [[ $(cat "$folder/complete" 2>/dev/null) != "${packages[*]}" ]] || return 0
    mkdir -p "${folder%/*}" || die "cannot make $folder; set XDG_CACHE_HOME to a folder of your own"
    (
        # Some clusters' file systems have no locks. Status 75 means that the wait timed out.
        flock -w 3600 -E 75 9 2>/dev/null || (($? != 75)) ||
            die "another process has been installing into $folder for an hour; stop it"
        [[ $(cat "$folder/complete" 2>/dev/null) != "${packages[*]}" ]] || exit 0
        say "installing from conda-forge into $folder"
        [[ ! -e $folder ]] || chmod -R u+w "$folder" # Bazel's outputs are read-only.
        rm -rf "$folder"
        CONDA_OVERRIDE_GLIBC=2.28 conda_forge create "$folder" "${packages[@]}" ||
            die "could not install into $folder; mend what the lines above report, then try again"
        "$setup"
        echo "${packages[*]}" >"$folder/complete"
    ) 9>"$folder.lock"
}
