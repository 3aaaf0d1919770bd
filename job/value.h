/* One key's value: from the words that a person typed into its field of the job, and back. */
#pragma once

#include <stdio.h>

#include "job/keys.h"

typedef struct {
    const char *words[YK_JOB_MAX_LIST];
    size_t count;
    bool is_list;
} yk_value_text;

/* A relative path starts at `folder`, or at the working directory when that is NULL. */
yk_status yk_value_read(const yk_key *key, const yk_value_text *text, const char *folder,
                        yk_job *job, yk_error *err);
void yk_value_reset(const yk_key *key, yk_job *job);
void yk_value_write(const yk_key *key, const yk_job *job, FILE *out); /* As YAML. */
