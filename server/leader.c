#include "server/leader.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/pulse.h"
#include "server/control.h"
#include "server/output.h"
#include "server/saver.h"
#include "server/server.h"

typedef struct {
    yk_thread thread;
    yk_server_config config;
    yk_address listen;
    atomic_bool failed;
    yk_error error; /* Written before `failed`. */
} resident;

typedef struct {
    const yk_leader_config *config;
    char *job_text;
    yk_network *network;
    yk_control *control;
    yk_output *output;
    yk_lead *lead;
    resident server;
    yk_roster *roster;
    yk_saver *saver;
    yk_bell saver_done;

    yk_status trouble; /* The first failure of an action, for the lead to hear of. */
    yk_error trouble_error;
    atomic_bool ended;
    yk_status outcome;
    yk_error *outcome_error;
} leader;

#define OBSERVE(self, what, ...)                                                                   \
    do {                                                                                           \
        const yk_observer *observer = &(self)->config->observer;                                   \
        if (observer->what != NULL) observer->what(observer->context, __VA_ARGS__);                \
    } while (0)

static yk_status start_saving(leader *self, yk_moment moment, yk_error *err) {
    const yk_saver_config config = {
        .network = self->network,
        .roster = self->roster,
        .stamp = {yk_control_job_id(self->control), moment},
        .timeout_ms = self->config->job->cluster.timeout_ms,
        .path = yk_output_model_path(self->output),
        .bell = &self->saver_done,
    };
    return yk_saver_start(&config, &self->saver, err);
}

static yk_status perform(leader *self, const yk_lead_action *action, yk_error *err) {
    switch (action->kind) {
    case YK_ACTION_START:
        OBSERVE(self, started, &action->start);
        return yk_control_start(self->control, &action->start, &self->server.config.lead,
                                &self->roster, err);
    case YK_ACTION_RECORD:
        OBSERVE(self, recorded, &action->record);
        return yk_output_record(self->output, &action->record, yk_unix_seconds(), err);
    case YK_ACTION_SAVE:
        return self->trouble == YK_OK ? start_saving(self, action->moment, err) : YK_OK;
    case YK_ACTION_NOTE: yk_log("%s", action->text); return YK_OK;
    case YK_ACTION_END:
        self->ended = true;
        self->outcome = action->why.status;
        if (self->outcome != YK_OK) *self->outcome_error = *action->why.error;
        return YK_OK;
    default: yk_control_send(self->control, action); return YK_OK;
    }
}

static void act(void *context, const yk_lead_action *action) {
    leader *self = context;
    yk_error err;
    const yk_status status = perform(self, action, &err);
    if (status == YK_OK || self->trouble != YK_OK) return;
    self->trouble = status;
    self->trouble_error = err;
}

static void *run_resident(void *argument) {
    resident *server = argument;
    server->failed = yk_server_run(&server->config, &server->error) != YK_OK;
    return NULL;
}

static int has_ended(void *context) { return ((leader *)context)->ended; }

static yk_status start_resident(leader *self, const yk_address *address, yk_error *err) {
    resident *server = &self->server;
    server->listen = *address;
    server->listen.port = 0;
    server->config = (yk_server_config){
        .lead = *address,
        .listen = &server->listen,
        .name = "lead",
        .is_resident = true,
        .patience_ms = self->config->job->cluster.timeout_ms,
        .interrupt = {has_ended, self},
    };
    if (yk_address_is_any(address)) YK_COPY_TEXT(server->config.lead.host, "127.0.0.1");
    return yk_thread_start(&server->thread, "shard", run_resident, server, err);
}

/* What others should type after --join. */
static yk_phrase public_address(const yk_address *address) {
    yk_phrase phrase = {""};
    if (!yk_address_is_any(address)) return yk_address_phrase(address);
    gethostname(phrase.text, sizeof phrase.text / 2);
    YK_APPEND(phrase.text, ":%u", address->port);
    return phrase;
}

static yk_status leader_init(leader *self, yk_error *err) {
    const yk_job *job = self->config->job;
    yk_address address = self->config->listen;
    YK_TRY(yk_job_write(job, &self->job_text, err));
    YK_TRY(yk_bell_open(&self->saver_done, err));
    YK_TRY(yk_network_create(&self->network, err));
    YK_TRY(yk_control_open(self->network, &address, job, self->job_text, &self->control, err));
    const yk_phrase public = public_address(&address);
    YK_TRY(yk_output_open(job->output, self->config->overwrite, self->job_text, public.text,
                          &self->output, err));
    const yk_lead_config lead = {job, act, self, self->config->is_supervised};
    YK_TRY(yk_lead_create(&lead, yk_now_ms(), &self->lead, err));
    YK_TRY(start_resident(self, &address, err));
    OBSERVE(self, listening, public.text);
    return YK_OK;
}

static void tell_lead(leader *self, yk_event_kind kind, yk_status status, const yk_error *why) {
    yk_lead_handle(self->lead, &(yk_lead_event){kind, yk_now_ms(), .why = {status, why}});
}

static void collect_saver(leader *self) {
    yk_error err;
    const yk_status status = yk_saver_finish(self->saver, &err);
    self->saver = NULL;
    if (status == YK_OK) OBSERVE(self, saved, yk_output_model_path(self->output));
    tell_lead(self, status == YK_OK ? YK_EVENT_SAVED : YK_EVENT_FAIL, status, &err);
}

static void lead_the_job(leader *self) {
    yk_error why;
    const int64_t interval_ms = yk_pulse_interval_ms(self->config->job->cluster.timeout_ms);
    while (!self->ended) {
        yk_control_serve(self->control, self->lead, &self->saver_done, interval_ms);
        if (self->saver != NULL && yk_bell_answer(&self->saver_done)) collect_saver(self);
        if (self->trouble != YK_OK)
            tell_lead(self, YK_EVENT_FAIL, self->trouble, &self->trouble_error);
        if (self->server.failed) tell_lead(self, YK_EVENT_FAIL, YK_JOB_FAILED, &self->server.error);
        if (yk_check_interrupt(self->config->interrupt, &why) != YK_OK)
            tell_lead(self, YK_EVENT_FAIL, YK_INTERRUPTED, &why);
        tell_lead(self, YK_EVENT_TICK, YK_OK, NULL);
    }
}

yk_status yk_leader_run(const yk_leader_config *config, yk_error *err) {
    leader self = {.config = config, .outcome_error = err};
    self.outcome = leader_init(&self, err);
    if (self.outcome == YK_OK) lead_the_job(&self);

    yk_error ignored;
    if (self.saver != NULL) yk_saver_finish(self.saver, &ignored);
    yk_thread_join(&self.server.thread);
    yk_control_close(self.control);
    yk_network_destroy(self.network);
    yk_roster_destroy(self.roster);
    yk_lead_destroy(self.lead);
    yk_output_close(self.output, self.outcome == YK_OK);
    yk_bell_close(&self.saver_done);
    yk_free(self.job_text);
    return self.outcome;
}
