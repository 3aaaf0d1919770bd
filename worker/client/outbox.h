/* What one task pushes. Tensors are packed into chunks, and each can go once full. With a codec,
 * what rounding takes off a gradient is carried over into the next one. No I/O. */
#pragma once

#include "base/bitset.h"
#include "base/blob.h"
#include "job/work.h"
#include "proto/roster.h"

typedef struct yk_outbox yk_outbox;

yk_status yk_outbox_create(const yk_roster *roster, yk_outbox **out, yk_error *err);
void yk_outbox_destroy(yk_outbox *outbox); /* Accepts NULL. */

/* Starts on an assignment's chunks. Those of the one before must have gone, or been withdrawn. */
yk_status yk_outbox_begin(yk_outbox *outbox, const yk_assignment *assignment, double weight,
                          yk_error *err);
void yk_outbox_withdraw(yk_outbox *outbox); /* Nothing more of it will be sent, or carried over. */

/* Sets `*filled` if a chunk can now go. */
yk_status yk_outbox_put(yk_outbox *outbox, size_t tensor, const void *values, bool *filled,
                        yk_error *err);

void yk_outbox_put_segment(yk_outbox *outbox, const yk_segment *segment, const void *values);

/* Whether a trainer may push this, given the segments that it has pushed already. */
yk_status yk_check_push(const yk_roster *roster, yk_task_kind kind, size_t tensor,
                        const void *values, const yk_bitset *pushed, yk_error *err);

/* Lets every chunk go, with the tensors that were not put marked as unused. */
yk_status yk_outbox_seal(yk_outbox *outbox, yk_error *err);

/* The frontmost full chunk from `first` on, or YK_NO_BIT; and taking it. `push` is good until the
 * next call. */
size_t yk_outbox_next(const yk_outbox *outbox, size_t first);
yk_blob *yk_outbox_take(yk_outbox *outbox, size_t chunk, Yk__Push *push);
