#include "worker/data/album.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"

enum { MOST_DEPTH = 16 };

void yk_album_clear(yk_album *album) {
    yk_texts_clear(&album->paths);
    yk_texts_clear(&album->others);
}

/* Archives from macOS and Synology's servers keep false pictures in folders of their own. */
static int is_visible(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] != '.' && strcmp(name, "__MACOSX") != 0 && strcmp(name, "@eaDir") != 0;
}

/* The order of bytes is Python's, and the same in every locale. */
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool is_folder(const char *folder, const struct dirent *entry) {
    struct stat about;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) return entry->d_type == DT_DIR;
    return stat(yk_path_in(folder, entry->d_name).text, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool ends_in_any(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot != NULL && *endings != NULL; endings++)
        if (strcasecmp(dot + 1, *endings) == 0) return true;
    return false;
}

static yk_status add_file(yk_album *album, const char *folder, const char *name, yk_error *err) {
    static const char *const ours[] = {"jpg", "jpeg", "jpe", "jfif", "png", NULL};
    static const char *const others[] = {"avif", "bmp", "gif",  "heic", "heif", "pgm",
                                         "ppm",  "tif", "tiff", "webp", NULL};
    yk_texts *list = ends_in_any(name, ours)     ? &album->paths
                     : ends_in_any(name, others) ? &album->others
                                                 : NULL;
    return list != NULL ? yk_texts_add(list, err, "%s/%s", folder, name) : YK_OK;
}

/* `album` may be NULL. */
static yk_status list(const char *folder, yk_album *album, yk_texts *folders, yk_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_visible, by_bytes);
    if (count < 0)
        return yk_fail_errno(err, YK_BAD_INPUT, "check the path, which must be a folder's",
                             "cannot list %s", folder);
    yk_status status = YK_OK;
    for (int i = 0; status == YK_OK && i < count; i++) {
        const char *name = entries[i]->d_name;
        if (is_folder(folder, entries[i])) status = yk_texts_add(folders, err, "%s", name);
        else if (album != NULL) status = add_file(album, folder, name, err);
    }
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return status;
}

static yk_status walk(yk_album *album, const char *folder, int depth, yk_error *err) {
    if (depth > MOST_DEPTH)
        return yk_fail(err, YK_BAD_INPUT, "remove any link that leads back to a folder above it",
                       "%s is more than %d folders deep", folder, MOST_DEPTH);
    yk_texts folders = {0};
    yk_status status = list(folder, album, &folders, err);
    for (size_t i = 0; status == YK_OK && i < folders.count; i++)
        status = walk(album, yk_path_in(folder, yk_texts_at(&folders, i)).text, depth + 1, err);
    yk_texts_clear(&folders);
    return status;
}

yk_status yk_album_add(yk_album *album, const char *folder, yk_error *err) {
    return walk(album, folder, 0, err);
}

yk_status yk_album_folders(const char *folder, yk_texts *names, yk_error *err) {
    return list(folder, NULL, names, err);
}
