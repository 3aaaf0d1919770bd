/* CURVE with one key pair for both ends. CURVE alone admits any client that knows the server's
 * public key, so a thread answers ZeroMQ's question, for each connection, whether the client's is
 * ours. */
#pragma once

#include "proto/secret.h"

typedef struct yk_curve yk_curve;

yk_status yk_curve_start(void *context, const yk_secret *secret, yk_curve **out, yk_error *err);
void yk_curve_destroy(yk_curve *curve); /* Once the context has ended. Accepts NULL. */

void yk_curve_apply(const yk_curve *curve, void *socket, bool listens); /* Accepts NULL. */
