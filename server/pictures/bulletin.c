#include "server/pictures/bulletin.h"

#include <string.h>

#include "server/pictures/fields.h"

static void add_advice(yk_bulletin *bulletin, const json_t *line, uint64_t step) {
    if (yk_field_text(line, "text")[0] == '\0') return;
    bulletin->advice.step = step;
    bulletin->advice.gain = yk_field_amount(line, "gain");
    YK_FIELD_COPY(bulletin->advice.text, yk_field_text(line, "text"));
    YK_FIELD_COPY(bulletin->advice.setting, yk_field_text(line, "setting"));
}

static bool are_alike(const yk_change *a, const yk_change *b) {
    return a->is_leave == b->is_leave && a->step == b->step && strcmp(a->role, b->role) == 0 &&
           strcmp(a->cause, b->cause) == 0;
}

static yk_change *latest(yk_bulletin *bulletin) {
    return &bulletin->changes[(bulletin->change_count - 1) % YK_BULLETIN_CHANGES];
}

static void add_change(yk_bulletin *bulletin, const json_t *line, uint64_t step, bool is_leave) {
    const char *name = yk_field_text(line, "name");
    if (name[0] == '\0') return;
    yk_change change = {is_leave, step, .time = yk_field_amount(line, "time")};
    YK_FIELD_COPY(change.role, yk_field_text(line, "role"));
    YK_FIELD_COPY(change.cause, yk_field_text(line, "cause"));
    if (bulletin->change_count == 0 || !are_alike(latest(bulletin), &change)) {
        bulletin->change_count++;
        *latest(bulletin) = change;
    }
    const uint64_t index = latest(bulletin)->member_count++;
    if (index < YK_CHANGE_NAMES) YK_FIELD_COPY(latest(bulletin)->names[index], name);
    bulletin->leaves += is_leave;
    bulletin->joins += !is_leave;
}

void yk_bulletin_add(yk_bulletin *bulletin, yk_bytes line) {
    const char *event = NULL;
    uint64_t step = 0;
    json_t *object = yk_fields_parse(line, &event, &step);
    if (object == NULL) return;
    if (strcmp(event, "advice") == 0) add_advice(bulletin, object, step);
    else if (strcmp(event, "join") == 0) add_change(bulletin, object, step, false);
    else if (strcmp(event, "leave") == 0) add_change(bulletin, object, step, true);
    json_decref(object);
}

const yk_change *yk_bulletin_change(const yk_bulletin *bulletin, size_t age) {
    if (age >= YK_MIN(bulletin->change_count, YK_BULLETIN_CHANGES)) return NULL;
    return &bulletin->changes[(bulletin->change_count - 1 - age) % YK_BULLETIN_CHANGES];
}
