/* This build of Yoke, gathered for hosts that have none: the tree that deploy/package.sh makes,
 * whether this program runs from such a tree, an installation, a Python package or a checkout.
 *
 *     bin/yoke   lib/libyoke.so   lib/yoke/(libraries and GPU backends)   python/yoke/
 */
#pragma once

#include "base/text.h"
#include "cli/launch/listing.h"

typedef struct {
    yk_listing files;
    yk_path own_program;
    yk_phrase program; /* Its path in a host's folder, which differs from any other build's. */
} yk_kit;

yk_status yk_kit_gather(yk_kit *kit, yk_error *err); /* Into a zeroed one. */
void yk_kit_clear(yk_kit *kit);

/* For `sh -c SCRIPT sh WORKDIR PROGRAM`. It enters the user's folder under WORKDIR and becomes the
 * agent. If PROGRAM is not there, it first says `need`, and reads raw parcels up to a line `end`.
 */
extern const char yk_kit_script[];

/* On a host: the folder with the kit's Python package, or an empty path. */
yk_path yk_kit_python_path(void);
