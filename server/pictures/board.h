/* The event file that TensorBoard reads. It holds the scalars of metrics.jsonl as that file now is,
 * and nothing that was cut from it, so no reader has to work out what is void. */
#pragma once

#include "server/pictures/entry.h"

typedef struct yk_board yk_board;

/* Touches no file. `folder` must outlive the board. */
yk_status yk_board_create(const char *folder, yk_board **out, yk_error *err);
void yk_board_destroy(yk_board *board); /* Accepts NULL. */

void yk_board_add(yk_board *board, const yk_entry *entry);

/* Writes what has been added; the first time, in place of an earlier run's file. After a failure
 * the file grows no more, and every flush yields that failure. */
yk_status yk_board_flush(yk_board *board, yk_error *err);

uint64_t yk_board_length(const yk_board *board); /* After a flush. */

/* Goes back to an earlier length, or to 0. The file gets a new name, which makes a running
 * TensorBoard read it again. */
void yk_board_rewind(yk_board *board, uint64_t length);
