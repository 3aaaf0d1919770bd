/* A line has these fields, with tabs between them:
 *
 *     checksum  problem  index  workspace  passed over  name  remark
 *
 * The line break is written before the line, so that half a line from a writer that was killed does
 * not spoil the next. */
#include "kernels/cuda/algorithm_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"

enum { MAX_LINE = 1024 };

static const char remedy[] = "set XDG_CACHE_HOME to a folder that you may write to";

static uint64_t checksum(const char *text) {
    uint64_t sum = 0;
    for (; *text != '\0'; text++) sum = yk_random(sum, (unsigned char)*text);
    return sum;
}

static bool parse(char *line, const char *problem, yk_algorithm_choice *out) {
    line[strcspn(line, "\n")] = '\0';
    char *rest = NULL;
    const uint64_t expected = strtoull(line, &rest, 16);
    const size_t length = strlen(problem);
    if (*rest++ != '\t' || strncmp(rest, problem, length) != 0 || rest[length] != '\t' ||
        checksum(rest) != expected)
        return false;
    out->index = strtoull(rest + length, &rest, 10);
    out->algorithm.workspace_bytes = strtoull(rest, &rest, 10);
    out->passed_over_bytes = strtoull(rest, &rest, 10);
    if (*rest++ != '\t') return false;
    return YK_COPY_TEXT(out->algorithm.name, strsep(&rest, "\t"));
}

/* Returns -1 unless the path names a regular file. Opening a pipe must not block. */
static int open_regular(const char *path, int flags, off_t *size_bytes) {
    const int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
    struct stat info;
    if (fd < 0) return -1;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode)) {
        *size_bytes = info.st_size;
        return fd;
    }
    close(fd);
    return -1;
}

bool yk_algorithm_cache_find(const char *path, const char *problem, size_t limit_bytes,
                             yk_algorithm_choice *out) {
    off_t size_bytes = 0;
    const int fd = open_regular(path, O_RDONLY, &size_bytes);
    FILE *file = fd >= 0 && size_bytes < YK_ALGORITHM_CACHE_MAX_BYTES ? fdopen(fd, "r") : NULL;
    if (file == NULL) {
        if (fd >= 0) close(fd);
        return false;
    }
    bool is_found = false;
    for (char line[MAX_LINE]; fgets(line, sizeof line, file) != NULL;) {
        yk_algorithm_choice choice = {0};
        if (!parse(line, problem, &choice) || !yk_algorithm_choice_holds(&choice, limit_bytes))
            continue;
        *out = choice;
        is_found = true;
    }
    fclose(file);
    return is_found;
}

static yk_status append(const char *path, const char *line, yk_error *err) {
    off_t size_bytes = 0;
    const int fd = open_regular(path, O_WRONLY | O_CREAT | O_APPEND, &size_bytes);
    if (fd < 0) return yk_fail(err, YK_SYSTEM, remedy, "%s is no file that can be written", path);
    const yk_status status =
        size_bytes >= YK_ALGORITHM_CACHE_MAX_BYTES && ftruncate(fd, 0) != 0
            ? yk_fail_errno(err, YK_SYSTEM, remedy, "cannot empty %s", path)
            : yk_file_write(fd, path, (yk_bytes){(const uint8_t *)line, strlen(line)}, err);
    close(fd);
    return status;
}

yk_status yk_algorithm_cache_add(const char *path, const char *problem,
                                 const yk_algorithm_choice *choice, const char *remark,
                                 yk_error *err) {
    YK_ASSERT(strpbrk(problem, "\t\n") == NULL && strchr(path, '/') != NULL);
    char fields[MAX_LINE - 32] = "", line[MAX_LINE] = "";
    YK_APPEND(fields, "%s\t%zu\t%zu\t%zu\t%s\t%s", problem, choice->index,
              choice->algorithm.workspace_bytes, choice->passed_over_bytes, choice->algorithm.name,
              remark);
    YK_APPEND(line, "\n%016" PRIx64 "\t%s", checksum(fields), fields);
    yk_path folder = {""};
    YK_APPEND(folder.text, "%.*s", (int)(strrchr(path, '/') - path), path);
    if (yk_folder_make(folder.text, err) == YK_OK) return append(path, line, err);
    yk_error_set_remedy(err, "%s", remedy);
    return YK_SYSTEM;
}
