#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static const char write_remedy[] = "check the folder's permissions and the disk's free space";

yk_status yk_file_open(const char *path, int *fd, size_t *size, yk_error *err) {
    /* Opening a pipe must not block. */
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*fd < 0)
        return yk_fail_errno(err, YK_BAD_INPUT,
                             errno == ENOENT ? "check the path" : "check the file's permissions",
                             "cannot open %s", path);
    struct stat info;
    if (fstat(*fd, &info) == 0 && S_ISREG(info.st_mode)) {
        *size = (size_t)info.st_size;
        return YK_OK;
    }
    close(*fd);
    return yk_fail(err, YK_BAD_INPUT, "name a file", "%s is a folder, a pipe or a device", path);
}

yk_status yk_file_read_at(int fd, const char *subject, size_t offset, size_t size, void *into,
                          yk_error *err) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, (char *)into + done, size - done, (off_t)(offset + done));
        if (got > 0) done += (size_t)got;
        else if (got == 0)
            return yk_fail(err, YK_BAD_INPUT, "leave the data as it is while a job runs",
                           "%s has become shorter", subject);
        else if (errno != EINTR)
            return yk_fail_errno(err, YK_SYSTEM, "check the disk or share that holds the data",
                                 "cannot read %s", subject);
    }
    return YK_OK;
}

yk_status yk_file_map(const char *path, yk_bytes *out, yk_error *err) {
    int fd = -1;
    size_t size = 0;
    YK_TRY(yk_file_open(path, &fd, &size, err));
    const void *data = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : "";
    const yk_status status =
        data != MAP_FAILED ? YK_OK : yk_fail_errno(err, YK_SYSTEM, "", "cannot map %s", path);
    if (status == YK_OK) *out = (yk_bytes){data, size};
    close(fd);
    return status;
}

void yk_file_unmap(yk_bytes *file) {
    if (file->size > 0) munmap((void *)file->data, file->size);
    *file = (yk_bytes){0};
}

yk_status yk_file_write(int fd, const char *path, yk_bytes bytes, yk_error *err) {
    for (size_t done = 0; done < bytes.size;) {
        const ssize_t written = write(fd, bytes.data + done, bytes.size - done);
        if (written >= 0) done += (size_t)written;
        else if (errno != EINTR)
            return yk_fail_errno(err, YK_SYSTEM, write_remedy, "cannot write %s", path);
    }
    return YK_OK;
}

yk_status yk_file_replace_with(const char *path, yk_contents_writer compose, const void *context,
                               yk_error *err) {
    char temporary[YK_MAX_PATH + 64] = "";
    YK_APPEND(temporary, "%s.part", path);
    FILE *file = fopen(temporary, "we");
    if (file == NULL)
        return yk_fail_errno(err, YK_SYSTEM, write_remedy, "cannot create %s", temporary);
    compose(file, context);
    yk_status status = YK_OK;
    if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0 ||
        rename(temporary, path) != 0)
        status = yk_fail_errno(err, YK_SYSTEM, write_remedy, "cannot write %s", path);
    fclose(file);
    if (status != YK_OK) unlink(temporary);
    return status;
}

typedef struct {
    const yk_bytes *at;
    size_t count;
} piece_list;

static void write_pieces(FILE *file, const void *context) {
    const piece_list *pieces = context;
    for (size_t i = 0; i < pieces->count && !ferror(file); i++)
        if (pieces->at[i].size > 0) fwrite(pieces->at[i].data, 1, pieces->at[i].size, file);
}

yk_status yk_file_replace(const char *path, const yk_bytes *pieces, size_t count, yk_error *err) {
    return yk_file_replace_with(path, write_pieces, &(piece_list){pieces, count}, err);
}

yk_status yk_folder_make(const char *path, yk_error *err) {
    char partial[YK_MAX_PATH];
    YK_COPY_TEXT(partial, path);
    for (char *end = partial; *end != '\0';) {
        end = strchrnul(end + 1, '/');
        const char after = *end;
        *end = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return yk_fail_errno(err, YK_BAD_INPUT, "choose a folder that you may write to",
                                 "cannot create %s", partial);
        *end = after;
    }
    return YK_OK;
}

/* Returns the home folder named by the first `length` bytes of a path, "~" or "~user", or NULL. */
static const char *home_of(const char *path, size_t length) {
    if (length == 1 && getenv("HOME") != NULL) return getenv("HOME");
    char user[256] = "";
    YK_APPEND(user, "%.*s", (int)length - 1, path + 1);
    const struct passwd *entry = length == 1 ? getpwuid(getuid()) : getpwnam(user);
    return entry != NULL ? entry->pw_dir : NULL;
}

yk_status yk_path_resolve(const char *folder, const char *path, char out[YK_MAX_PATH],
                          yk_error *err) {
    char working[YK_MAX_PATH];
    const size_t first_name = strcspn(path, "/");
    const char *home = path[0] == '~' ? home_of(path, first_name) : NULL;
    if (home != NULL || path[0] == '/') {
        folder = home != NULL ? home : "";
        path += first_name + (path[first_name] == '/');
    } else if (folder == NULL) {
        folder = getcwd(working, sizeof working);
        if (folder == NULL)
            return yk_fail_errno(err, YK_BAD_INPUT, "change to a folder that exists",
                                 "cannot name the working directory");
    }
    while (strncmp(path, "./", 2) == 0) path += 2;
    if (strcmp(folder, "/") == 0) folder = "";
    if (snprintf(out, YK_MAX_PATH, "%s/%s", folder, path) < YK_MAX_PATH) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "use a shorter path", "a path is longer than %d bytes",
                   YK_MAX_PATH - 1);
}

yk_path yk_program_folder(void) {
    yk_path path = {""};
    if (readlink("/proc/self/exe", path.text, sizeof path.text - 1) > 0)
        *strrchr(path.text, '/') = '\0';
    return path;
}

yk_path yk_path_in(const char *folder, const char *name) {
    yk_path path = {""};
    YK_APPEND(path.text, "%s/%s", folder, name);
    return path;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    return remove(path);
}

void yk_folder_remove(const char *path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }
