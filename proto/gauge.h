/* Measures a link, by having servers send filler through it for a moment. */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"

enum { YK_FILLER_BYTES = 32 << 10 };

/* Answers the lead's Gauge, and blocks for about a fifth of a second to do so. The rate is 0 if the
 * servers could not be heard. */
Yk__Gauged yk_gauge(yk_network *network, const yk_roster *roster, uint64_t job,
                    const Yk__Gauge *request);
