#include "cli/launch/transfer/install_bundle.h"

#include <inttypes.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "cli/process/argv.h"
#include "kernels/select/cuda_libraries.h"
#include "kernels/select/search_paths.h"

/* The script is one line, because not every login shell accepts a newline inside quotes. A build is
 * renamed into place only when complete. If two hosts share a disk, the slower one discards its
 * copy. */
const char yk_install_bundle_script[] =
    "set -e; w=${1:-${XDG_CACHE_HOME:-$HOME/.cache}}; "
    "case $w in \"~\" | \"~/\"*) w=$HOME${w#?};; /*) ;; *) w=$HOME/$w;; esac; "
    "w=$w/yoke-$(id -u); mkdir -p -m 700 \"$w\"; "
    "[ -O \"$w\" ] || { echo \"$w belongs to another user\" >&2; exit 1; }; cd \"$w\"; echo; "
    "[ -e \"$2\" ] || { t=$(mktemp -d part-XXXXXX); trap \"rm -rf $t\" EXIT; echo need; "
    "while read -r n f && [ \"$f\" ]; do mkdir -p \"$t/${f%/*}\"; head -c \"$n\" >\"$t/$f\"; done; "
    "[ \"$n\" = end ]; chmod u+x $t/bin/yoke; "
    "if [ -d $t/python ]; then ln -s ../.. $t/python/yoke/_native; fi; "
    "mv -T $t \"${2%%/*}\" 2>/dev/null || rm -rf $t; }; exec \"$2\" agent";

typedef struct {
    yk_manifest *files;
    yk_status status;
    yk_error *err;
} collector;

/* Adds a file, unless it does not exist or the bundle already has one of that name. */
static void add_file(collector *c, const char *path, const char *folder, const char *base_name) {
    const yk_path name = yk_path_in(folder, base_name);
    yk_manifest_entry entry;
    if (c->status == YK_OK && yk_manifest_find(c->files, name.text) == NULL &&
        yk_manifest_entry_of(path, name.text, &entry))
        c->status = yk_manifest_add(c->files, entry, c->err);
}

static bool starts_with_any(const char *text, const char *const *starts) {
    for (; *starts != NULL; starts++)
        if (strncmp(text, *starts, strlen(*starts)) == 0) return true;
    return false;
}

/* Every host has glibc and a C++ runtime, and NVIDIA's libraries should load the host's own. But a
 * C++ runtime from outside the system's folders, such as conda's, may be newer than any host's. */
static bool is_system_library(const char *path, const char *name) {
    static const char *const glibc[] = {"ld-linux",   "libc.so",  "libm.so",
                                        "libdl.so",   "librt.so", "libpthread.so",
                                        "libresolv.", "libutil.", NULL};
    static const char *const cxx_runtime[] = {"libstdc++.", "libgcc_s.", NULL};
    static const char *const system_folders[] = {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/",
                                                 NULL};
    return starts_with_any(name, glibc) ||
           (starts_with_any(name, cxx_runtime) && starts_with_any(path, system_folders));
}

static int add_library(struct dl_phdr_info *library, size_t size, void *context) {
    const char *slash = strrchr(library->dlpi_name, '/');
    if (slash != NULL && !is_system_library(library->dlpi_name, slash + 1))
        add_file(context, library->dlpi_name, "lib/yoke", slash + 1);
    return 0;
}

static void add_backends(void *context, const char *folder) {
    for (int i = 0; i < YK_CUDA_VERSIONS; i++) {
        yk_short_string name = {""};
        YK_APPEND(name.text, "libyoke_cuda%d.so", YK_OLDEST_CUDA + i);
        add_file(context, yk_path_in(folder, name.text).text, "lib/yoke", name.text);
    }
}

/* Keeps the Python modules of the package and of its subpackages. */
static bool is_not_source(const char *path, const char *base_name, bool is_folder) {
    if (is_folder) return access(yk_path_in(path, "__init__.py").text, F_OK) != 0;
    const char *dot = strrchr(base_name, '.');
    return dot == NULL || strcmp(dot, ".py") != 0;
}

/* Adds the Python package, but only with the libyoke.so of the same build. The package contains
 * this program after `pip install`, lies beside it in an installation or a bundle, and is reached
 * through Bazel's link to cli/ in a checkout. */
static void add_python(collector *c, const char *bin) {
    static const char *const libraries[] = {"../lib/libyoke.so", "../worker/client/libyoke.so"};
    static const char *const packages[] = {"../..", "../share/yoke/python/yoke", "../python/yoke",
                                           "../../../../cli/../python/yoke"};
    for (size_t i = 0; i < YK_COUNT(libraries); i++)
        add_file(c, yk_path_in(bin, libraries[i]).text, "lib", "libyoke.so");
    if (yk_manifest_find(c->files, "lib/libyoke.so") == NULL) return;
    yk_manifest sources = {0};
    for (size_t i = 0; i < YK_COUNT(packages) && sources.count == 0 && c->status == YK_OK; i++) {
        const yk_path package = yk_path_in(bin, packages[i]);
        if (access(yk_path_in(package.text, "_binding/paths.py").text, R_OK) == 0)
            c->status = yk_manifest_walk(&sources, package.text, is_not_source, SIZE_MAX, c->err);
    }
    for (size_t i = 0; i < sources.count; i++)
        add_file(c, sources.at[i].path, "python/yoke", sources.at[i].name);
    yk_manifest_clear(&sources);
}

yk_status yk_install_bundle_gather(yk_install_bundle *bundle, yk_error *err) {
    collector c = {&bundle->files, YK_OK, err};
    if (readlink("/proc/self/exe", bundle->own_program.text, YK_MAX_PATH) > 0)
        add_file(&c, bundle->own_program.text, "bin", "yoke");
    if (bundle->files.count == 0)
        return yk_fail(err, YK_SYSTEM, "start it again", "this program's file has been deleted");
    dl_iterate_phdr(add_library, &c);
    yk_visit_build_folders(add_backends, &c);
    add_python(&c, yk_program_folder().text);
    uint64_t id = 0;
    for (const yk_manifest_entry *file = bundle->files.at;
         file < bundle->files.at + bundle->files.count; file++) {
        const int64_t identity[] = {file->size, file->modified_s, file->modified_ns};
        id = yk_hash_bytes(id, file->name, strlen(file->name));
        id = yk_hash_bytes(id, identity, sizeof identity);
    }
    YK_APPEND(bundle->program.text, "build-%016" PRIx64 "/bin/yoke", id);
    return c.status;
}

void yk_install_bundle_clear(yk_install_bundle *bundle) { yk_manifest_clear(&bundle->files); }

yk_path yk_install_bundle_python_path(void) {
    const yk_path folder = yk_path_in(yk_program_folder().text, "../python");
    return access(yk_path_in(folder.text, "yoke/_native").text, F_OK) == 0 ? folder : (yk_path){""};
}
