/* report.html: one page that needs no other file, no network and no script. */
#pragma once

#include "server/pictures/bulletin.h"
#include "server/pictures/history.h"

typedef struct {
    const yk_job *job;
    uint64_t steps; /* That the job has in all. */
    const yk_history *history;
    const yk_bulletin *bulletin;
    bool is_behind; /* There are lines that the history has yet to see. */
    bool has_ended;
    yk_status outcome; /* If it has. */
    yk_error why;
} yk_report_page;

/* Replaces the page in the job's output folder, whole or not at all. */
yk_status yk_report_write(const yk_report_page *report, yk_error *err);
