/* Gathers a version of the weights from every server and writes it as safetensors. It has a thread
 * and lanes of its own, so that the lead keeps up its heartbeats meanwhile. */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"

typedef struct {
    yk_network *network;
    const yk_roster *roster;
    yk_stamp stamp; /* The job, and the committed version to save. */
    int64_t timeout_ms;
    const char *path;
    const yk_bell *bell; /* Rung when it is over. */
} yk_saver_config;

typedef struct yk_saver yk_saver;

/* All that `config` points to must outlive the saver. */
yk_status yk_saver_start(const yk_saver_config *config, yk_saver **out, yk_error *err);

/* Stops any gathering, waits for the thread, frees the saver and says how it went. */
yk_status yk_saver_finish(yk_saver *saver, yk_error *err);
