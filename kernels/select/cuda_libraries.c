#include "kernels/select/cuda_libraries.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/dynamic_library.h"
#include "base/text.h"
#include "kernels/select/search_paths.h"

static bool find_in(const char *folder, const char *name, yk_path *out) {
    const yk_path path = yk_path_in(folder, name);
    if (out->text[0] != '\0' || access(path.text, R_OK) != 0) return false;
    *out = path;
    return true;
}

static yk_short_string versioned(const char *before, int index, const char *after) {
    yk_short_string name = {""};
    YK_APPEND(name.text, "%s%d%s", before, YK_OLDEST_CUDA + index, after);
    return name;
}

static void look_for_builds(void *context, const char *folder) {
    yk_libraries *found = context;
    for (int i = 0; i < YK_CUDA_VERSIONS; i++)
        find_in(folder, versioned("libyoke_cuda", i, ".so").text, &found->builds[i]);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static void look_for_cudnn(yk_libraries *found, const char *folder) {
    yk_path path = {""};
    if (found->cudnn_count == YK_MAX_CUDNN_COPIES || !find_in(folder, "libcudnn.so.9", &path))
        return;
    for (size_t i = 0; i < found->cudnn_count; i++)
        if (is_same_file(found->cudnn[i].path.text, path.text)) return;
    found->cudnn[found->cudnn_count++].path = path;
}

/* NCCL does not report its CUDA version, so a copy beside a cuBLAS is assumed to match that
 * cuBLAS. */
static void look_for_nvidia(void *context, const char *folder) {
    yk_libraries *found = context;
    look_for_cudnn(found, folder);
    for (int i = 0; i < YK_CUDA_VERSIONS; i++) {
        if (!find_in(folder, versioned("libcublas.so.", i, "").text, &found->cublas[i])) continue;
        if (!find_in(folder, "libnccl.so.2", &found->nccl[i]))
            find_in(folder, "../../nccl/lib/libnccl.so.2", &found->nccl[i]);
    }
}

static void look_for_any_nccl(void *context, const char *folder) {
    yk_libraries *found = context;
    for (int i = 0; i < YK_CUDA_VERSIONS; i++) find_in(folder, "libnccl.so.2", &found->nccl[i]);
}

static void load_beside(const yk_path *path, const char *name) {
    yk_path companion = {""};
    YK_APPEND(companion.text, "%.*s/%s", (int)(strrchr(path->text, '/') - path->text), path->text,
              name);
    dlopen(companion.text, RTLD_LAZY);
}

_Noreturn static void report_versions(const yk_path *path, int fd) {
    struct {
        size_t (*cudnnGetVersion)(void), (*cudnnGetCudartVersion)(void);
    } api;
    load_beside(path, "libcudnn_graph.so.9");
    void *cudnn = dlopen(path->text, RTLD_LAZY);
    if (cudnn == NULL || !YK_FIND(cudnn, &api, cudnnGetVersion) ||
        !YK_FIND(cudnn, &api, cudnnGetCudartVersion))
        _exit(1);
    const size_t versions[] = {api.cudnnGetVersion(), api.cudnnGetCudartVersion() / 1000};
    _exit(write(fd, versions, sizeof versions) < 0);
}

/* Loads the copy in a child process. If this process loaded it, every later request for cuDNN would
 * get that copy. */
static void ask_versions(yk_cudnn_copy *copy) {
    enum { TIMEOUT_MS = 30000 };
    size_t versions[2] = {0};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return;
    const pid_t child = fork();
    if (child == 0) report_versions(&copy->path, ends[1]);
    close(ends[1]);
    if (poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, TIMEOUT_MS) > 0 &&
        read(ends[0], versions, sizeof versions) == sizeof versions) {
        copy->version = versions[0];
        copy->cuda = versions[1];
    }
    close(ends[0]);
    if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, NULL, 0);
}

void yk_libraries_find(yk_libraries *out) {
    memset(out, 0, sizeof *out);
    yk_visit_build_folders(look_for_builds, out);
    yk_visit_nvidia_folders(look_for_nvidia, out);
    yk_visit_nvidia_folders(look_for_any_nccl, out);
    for (size_t i = 0; i < out->cudnn_count; i++) ask_versions(&out->cudnn[i]);
}

yk_status yk_libraries_load(const yk_path *path, void **out, yk_error *err) {
    static const char *const companions[][2] = {
        {"libcublas.so.12", "libcublasLt.so.12"},
        {"libcublas.so.13", "libcublasLt.so.13"},
        {"libcudnn.so.9", "libcudnn_graph.so.9"},
        {"libcudnn.so.9", "libcudnn_heuristic.so.9"},
        {"libcudnn.so.9", "libcudnn_engines_precompiled.so.9"},
        {"libcudnn.so.9", "libcudnn_engines_runtime_compiled.so.9"},
        {"libcudnn.so.9", "libcudnn_ops.so.9"},
        {"libcudnn.so.9", "libcudnn_cnn.so.9"},
        {"libcudnn.so.9", "libcudnn_adv.so.9"},
    };
    for (size_t i = 0; i < YK_COUNT(companions); i++)
        if (strcmp(strrchr(path->text, '/') + 1, companions[i][0]) == 0)
            load_beside(path, companions[i][1]);
    *out = dlopen(path->text, RTLD_NOW);
    if (*out != NULL) return YK_OK;
    return yk_fail(err, YK_SYSTEM, "install it again, or name other folders in YOKE_CUDA_PATH",
                   "cannot load %s: %s", path->text, dlerror());
}
