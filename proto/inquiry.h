/* Asks a lead how its job is doing, without joining it. */
#pragma once

#include "proto/socket.h"

/* `*json` is for yk_free. */
yk_status yk_inquire(const yk_address *lead, const yk_secret *secret, int64_t patience_ms,
                     char **json, yk_error *err);
