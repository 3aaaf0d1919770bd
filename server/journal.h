/* A file in the output folder that is only ever added to, and that a job can do without: a failure
 * is one warning. What comes before it is opened waits in memory. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/file.h"

typedef struct {
    FILE *file; /* NULL once it has failed. */
    bool is_on_disk;
    yk_path path;
    size_t bytes, most_bytes;
    char *early;
    size_t early_bytes;
} yk_journal;

void yk_journal_begin(yk_journal *journal, yk_path path, size_t most_bytes);
void yk_journal_open(yk_journal *journal, bool keeps_earlier); /* Only the first call counts. */
void yk_journal_add(yk_journal *journal, const char *text);    /* All of it or none. */
void yk_journal_flush(yk_journal *journal);

/* `ending` is added even past the limit. Accepts a zeroed one. */
void yk_journal_end(yk_journal *journal, const char *ending);
