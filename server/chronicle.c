#include "server/chronicle.h"

#include "base/clock.h"
#include "base/memory.h"
#include "server/journal.h"
#include "server/json.h"
#include "server/trace.h"

struct yk_chronicle {
    const yk_job *job;
    yk_journal events;
    yk_trace trace;
};

yk_status yk_chronicle_create(const yk_job *job, yk_chronicle **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, 1, err));
    (*out)->job = job;
    yk_journal_begin(&(*out)->events, yk_path_in(job->output, "events.jsonl"), 256 * YK_MIB);
    if (job->trace) yk_trace_begin(&(*out)->trace, yk_path_in(job->output, "trace.json"));
    return YK_OK;
}

void yk_chronicle_destroy(yk_chronicle *chronicle) {
    if (chronicle == NULL) return;
    yk_journal_end(&chronicle->events, "");
    yk_trace_end(&chronicle->trace);
    yk_free(chronicle);
}

void yk_chronicle_open(yk_chronicle *chronicle, bool is_resumed) {
    if (chronicle->events.is_on_disk) return;
    yk_journal_open(&chronicle->events, is_resumed);
    yk_journal_open(&chronicle->trace.journal, false);
}

static void add_event(yk_chronicle *chronicle, const char *event, const yk_lead_action *action) {
    char text[8 * sizeof(yk_error)] = "";
    json_t *line = json_pack("{s:s}", "event", event);
    yk_json_put_count(line, "step", action->step);
    yk_json_put_real(line, "time", yk_unix_seconds());
    if (action->kind == YK_ACTION_ADVISE) {
        yk_json_put_advice(line, action->advice);
    } else {
        yk_json_put_text(line, "name", action->roll.name);
        yk_json_put_text(line, "role", action->roll.is_server ? "server" : "worker");
        if (action->roll.cause != NULL) yk_json_put_text(line, "cause", action->roll.cause);
    }
    const size_t size = json_dumpb(line, text, sizeof text - 2, JSON_REAL_PRECISION(15));
    json_decref(line);
    if (size == 0 || size > sizeof text - 2) return;
    text[size] = '\n';
    yk_journal_add(&chronicle->events, text);
    yk_journal_flush(&chronicle->events);
}

void yk_chronicle_hear(yk_chronicle *chronicle, const yk_lead_action *action) {
    if (action->kind == YK_ACTION_ADVISE) add_event(chronicle, "advice", action);
    if (action->kind == YK_ACTION_ROLL)
        add_event(chronicle, action->roll.cause != NULL ? "leave" : "join", action);
    if (chronicle->job->trace) yk_trace_hear(&chronicle->trace, action);
}
