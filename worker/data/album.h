/* Finds the photos in a folder, in the order of torchvision's ImageFolder: a folder's own by name,
 * and then those of each folder in it. Links are followed, and hidden names are passed over. */
#pragma once

#include "worker/data/texts.h"

/* Starts zeroed. */
typedef struct {
    yk_texts paths;  /* That end as a JPEG's or a PNG's do, in either case. */
    yk_texts others; /* Of pictures in other formats. */
} yk_album;

void yk_album_clear(yk_album *album);
yk_status yk_album_add(yk_album *album, const char *folder, yk_error *err);

/* Adds the names of the folders in one, sorted. */
yk_status yk_album_folders(const char *folder, yk_texts *names, yk_error *err);
