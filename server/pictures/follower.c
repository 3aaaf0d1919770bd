/* A history cannot forget, so when metrics.jsonl is cut back the reading starts again from a copy
 * that was made before the cut. One is made at every stride of the file. The nth goes in the slot
 * that counts n's trailing zero bits, so that they thin out with age like the marks on a ruler:
 *
 *     start                           3               2       1   0 now
 *
 * and what is read twice is never much more than what was cut. */
#include "server/pictures/follower.h"

#include <string.h>

#include "base/memory.h"
#include "server/pictures/board.h"
#include "server/pictures/tail.h"

enum { STRIDE_BYTES = 4 << 20, BOOKMARKS = 8 };

typedef struct {
    yk_tail_place place; /* At 0 in a slot that is free. */
    uint64_t board_length;
    yk_history history;
} bookmark;

struct yk_follower {
    uint64_t steps;
    yk_board *board;
    yk_tail metrics, events;
    yk_tail_place events_place;
    yk_bulletin bulletin;
    yk_entry entry;
    bookmark now, earlier[BOOKMARKS];
};

static void take_metrics(void *context, yk_bytes line) {
    yk_follower *self = context;
    if (!yk_entry_read(line, self->now.history.last_time, &self->entry)) return;
    if (self->entry.step > self->steps) return;
    yk_history_add(&self->now.history, &self->entry);
    yk_board_add(self->board, &self->entry);
}

static void take_event(void *context, yk_bytes line) { yk_bulletin_add(context, line); }

static yk_status follower_init(yk_follower *self, const char *folder, yk_error *err) {
    self->metrics.path = yk_path_in(folder, "metrics.jsonl");
    self->metrics.visit = take_metrics;
    self->metrics.context = self;
    self->events.path = yk_path_in(folder, "events.jsonl");
    self->events.visit = take_event;
    self->events.context = &self->bulletin;
    return yk_board_create(folder, &self->board, err);
}

yk_status yk_follower_create(const char *folder, uint64_t steps, yk_follower **out, yk_error *err) {
    yk_follower *self = NULL;
    YK_TRY(YK_NEW(self, 1, err));
    self->steps = steps;
    YK_HAND_OVER(follower_init(self, folder, err), self, out, yk_follower_destroy);
}

void yk_follower_destroy(yk_follower *follower) {
    if (follower != NULL) yk_board_destroy(follower->board);
    yk_free(follower);
}

static void copy_bookmark(bookmark *to, const bookmark *from) {
    to->place = from->place;
    to->board_length = from->board_length;
    yk_history_copy(&to->history, &from->history);
}

/* To the latest bookmark. If that too is beyond the cut, the next read will say so. */
static void go_back(yk_follower *self) {
    bookmark *latest = NULL;
    for (bookmark *b = self->earlier; b < self->earlier + BOOKMARKS; b++) {
        if (b->place.offset >= self->now.place.offset) b->place.offset = 0;
        if (b->place.offset > (latest != NULL ? latest->place.offset : 0)) latest = b;
    }
    if (latest != NULL) copy_bookmark(&self->now, latest);
    else memset(&self->now, 0, sizeof self->now);
    yk_board_rewind(self->board, self->now.board_length);
}

static yk_status follow_metrics(yk_follower *self, bool *has_more, yk_error *err) {
    const uint64_t strides_before = self->now.place.offset / STRIDE_BYTES;
    const yk_tail_result result = yk_tail_read(&self->metrics, &self->now.place);
    if (result == YK_TAIL_CUT) go_back(self);
    const yk_status status = yk_board_flush(self->board, err);
    self->now.board_length = yk_board_length(self->board);
    const uint64_t strides = self->now.place.offset / STRIDE_BYTES;
    if (strides > strides_before)
        copy_bookmark(&self->earlier[YK_MIN(__builtin_ctzll(strides), BOOKMARKS - 1)], &self->now);
    *has_more |= result != YK_TAIL_AT_END;
    return status;
}

yk_status yk_follower_advance(yk_follower *follower, bool *has_more, yk_error *err) {
    const yk_tail_result result = yk_tail_read(&follower->events, &follower->events_place);
    if (result == YK_TAIL_CUT) {
        follower->events_place = (yk_tail_place){0};
        memset(&follower->bulletin, 0, sizeof follower->bulletin);
    }
    *has_more = result != YK_TAIL_AT_END;
    return follow_metrics(follower, has_more, err);
}

const yk_history *yk_follower_history(const yk_follower *follower) {
    return &follower->now.history;
}

const yk_bulletin *yk_follower_bulletin(const yk_follower *follower) { return &follower->bulletin; }
