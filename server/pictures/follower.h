/* Keeps a history, a bulletin and TensorBoard's file in step with an output folder's two logs.
 *
 *     metrics.jsonl ─> entry ─┬─> history          events.jsonl ─> bulletin
 *                             └─> board
 */
#pragma once

#include "server/pictures/bulletin.h"
#include "server/pictures/history.h"

typedef struct yk_follower yk_follower;

/* Touches no file. Lines about a step beyond `steps` will be passed over. `folder` must outlive the
 * follower. */
yk_status yk_follower_create(const char *folder, uint64_t steps, yk_follower **out, yk_error *err);
void yk_follower_destroy(yk_follower *follower); /* Accepts NULL. */

/* Takes in a megabyte or so of what is new, and says whether there may be more. A failure is one
 * to write TensorBoard's file: the history and the bulletin have moved on all the same. */
yk_status yk_follower_advance(yk_follower *follower, bool *has_more, yk_error *err);

const yk_history *yk_follower_history(const yk_follower *follower);
const yk_bulletin *yk_follower_bulletin(const yk_follower *follower);
