#include "proto/uplink.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum { DEFAULT_PATIENCE_MS = 10 * 60 * 1000 };
enum { QUIET_WAIT_MS = 2000 };  /* A longer wait for the lead is worth a line. */
enum { HELLO_EVERY_MS = 1000 }; /* One may have gone to a lead that died before it answered. */

static yk_status keep_text(const char *text, char **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, strlen(text) + 1, err));
    memcpy(*out, text, strlen(text));
    return YK_OK;
}

static bool try_to_send(yk_uplink *uplink, yk_moment moment, const ProtobufCMessage *body) {
    return yk_socket_send(uplink->socket, YK_THE_PEER, (yk_stamp){uplink->job_id, moment}, body,
                          NULL);
}

void yk_uplink_send(yk_uplink *uplink, yk_moment moment, const ProtobufCMessage *body) {
    try_to_send(uplink, moment, body);
}

void yk_uplink_send_spans(yk_uplink *uplink, yk_spans *spans) {
    if (spans->count == 0) return;
    Yk__Spans message = YK__SPANS__INIT;
    message.now = yk_now_seconds();
    message.kinds = spans->kinds;
    message.steps = spans->steps;
    message.begins = spans->begins;
    message.ends = spans->ends;
    message.n_kinds = message.n_steps = message.n_begins = message.n_ends = spans->count;
    yk_uplink_send(uplink, (yk_moment){0}, &message.base);
    spans->count = 0;
}

/* Whatever comes before it is left over from the last time that we were in the job. */
static yk_status look_for_welcome(yk_uplink *uplink, const Yk__Message **out, yk_error *err) {
    for (;;) {
        const yk_status status = yk_uplink_receive(uplink, out, err);
        if (status == YK_ABORTED) continue;
        if (status != YK_OK || *out == NULL) return status;
        if ((*out)->body_case == YK__MESSAGE__BODY_WELCOME && (*out)->job != 0) return YK_OK;
    }
}

/* There may be no route to the lead until now. */
static bool try_hello(yk_uplink *uplink) {
    yk_address own;
    yk_error ignored;
    if (yk_address_facing(&uplink->config.lead, &own, &ignored) != YK_OK) return false;
    uplink->hello.host = yk_address_host(&own, &uplink->config.lead);
    return try_to_send(uplink, (yk_moment){0}, &uplink->hello.base);
}

static yk_status say_hello(yk_uplink *uplink, int64_t patience_ms, const Yk__Message **welcome,
                           yk_error *err) {
    const yk_phrase lead = yk_address_phrase(&uplink->config.lead);
    const yk_phrase patience = yk_duration_phrase(patience_ms);
    const int64_t start_ms = yk_now_ms();
    yk_pulse wait = yk_pulse_start(patience_ms, start_ms);
    bool said = uplink->job_text != NULL;
    for (int64_t hello_ms = start_ms, now_ms = start_ms;; now_ms = yk_now_ms()) {
        YK_TRY(look_for_welcome(uplink, welcome, err));
        if (*welcome != NULL) return YK_OK;
        YK_TRY(yk_check_interrupt(uplink->config.interrupt, err));
        if (now_ms >= hello_ms && try_hello(uplink)) hello_ms = now_ms + HELLO_EVERY_MS;
        if (yk_socket_was_refused(uplink->socket, now_ms))
            return yk_fail(
                err, YK_BAD_INPUT, "give every process of the job the same --key, or none",
                "%s refuses the connection: %s", lead.text,
                uplink->config.secret.is_set ? "it has another key, or none" : "it wants a key");
        if (yk_pulse_has_stopped(&wait, now_ms))
            return yk_fail(err, YK_TIMEOUT,
                           "check that `yoke server JOB` listens there, and any firewall between",
                           "no lead answered at %s within %s", lead.text, patience.text);
        if (!said && now_ms - start_ms > QUIET_WAIT_MS) {
            yk_log("waiting up to %s for the lead at %s", patience.text, lead.text);
            said = true;
        }
        yk_sockets_wait(&uplink->socket, 1, NULL, now_ms - start_ms < 100 ? 1 : 50);
    }
}

static void enter(yk_uplink *uplink, uint64_t job_id) {
    const yk_cluster_config *cluster = &uplink->job.cluster;
    uplink->job_id = job_id;
    uplink->pulse = yk_pulse_start(cluster->timeout_ms + cluster->lead_timeout_ms, yk_now_ms());
}

yk_status yk_uplink_open(yk_uplink *uplink, yk_network *network, const yk_uplink_config *config,
                         const Yk__Hello *hello, yk_error *err) {
    char host[256] = "";
    const Yk__Message *message = NULL;
    uplink->config = *config;
    uplink->hello = *hello;
    if (hello->name == NULL || hello->name[0] == '\0') {
        gethostname(host, sizeof host - 1);
        host[strcspn(host, ".")] = '\0';
        uplink->hello.name = host;
    }
    if (config->lead.port == 0)
        return yk_fail(err, YK_BAD_INPUT, "use the address that the lead wrote to OUTPUT/address",
                       "cannot join at port 0");
    YK_TRY(yk_socket_connect(network, YK_CONTROL, &config->lead, &uplink->socket, err));
    YK_TRY(say_hello(uplink, config->patience_ms > 0 ? config->patience_ms : DEFAULT_PATIENCE_MS,
                     &message, err));
    uplink->job_id = message->job;
    YK_TRY(keep_text(message->welcome->name, &uplink->name, err));
    YK_TRY(keep_text(message->welcome->job, &uplink->job_text, err));
    YK_TRY(yk_job_read_written(uplink->job_text, (yk_overrides){0}, &uplink->job, err));
    uplink->standing =
        (yk_standing){message->welcome->step, message->welcome->epoch, message->welcome->is_main};
    uplink->hello.name = uplink->name;
    enter(uplink, message->job);
    return YK_OK;
}

static bool concerns_only_the_lead(const char *key) {
    static const char *const starts[] = {"cluster.servers",
                                         "cluster.min_workers",
                                         "cluster.balance",
                                         "checkpoint.",
                                         "early_stop.",
                                         "output",
                                         "trace"};
    for (size_t i = 0; i < YK_COUNT(starts); i++)
        if (strncmp(key, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

yk_status yk_uplink_rejoin(yk_uplink *uplink, yk_error *err) {
    const Yk__Message *message = NULL;
    yk_job job;
    yk_job_difference difference;
    yk_log("%s; joining again", err->cause);
    YK_TRY(say_hello(uplink, uplink->pulse.timeout_ms, &message, err));
    enter(uplink, message->job);
    YK_TRY(yk_job_read_written(message->welcome->job, (yk_overrides){0}, &job, err));
    for (size_t cursor = 0; yk_job_next_difference(&uplink->job, &job, &cursor, &difference);)
        if (!concerns_only_the_lead(difference.key))
            return yk_fail(err, YK_JOB_FAILED, "start this process again to join that one",
                           "%s now serves another job: `%s` is %s there, and was %s",
                           yk_address_phrase(&uplink->config.lead).text, difference.key,
                           difference.values[1].text, difference.values[0].text);
    return YK_OK;
}

void yk_uplink_leave(yk_uplink *uplink, yk_status status, const yk_error *why) {
    const Yk__Stop stop = yk_wire_stop(status, why);
    if (uplink->job_id != 0) yk_uplink_send(uplink, (yk_moment){0}, &stop.base);
    uplink->job_id = 0;
}

void yk_uplink_close(yk_uplink *uplink) {
    yk_socket_destroy(uplink->socket);
    yk_free(uplink->job_text);
    yk_free(uplink->name);
    memset(uplink, 0, sizeof *uplink);
}

yk_status yk_uplink_receive(yk_uplink *uplink, const Yk__Message **message, yk_error *err) {
    yk_mail mail;
    const yk_status status = yk_socket_receive(uplink->socket, &mail, err);
    if (status != YK_OK)
        return yk_error_wrap(err, status, "from %s", yk_address_phrase(&uplink->config.lead).text);
    *message = mail.message;
    if (mail.message == NULL) return YK_OK;
    if (mail.message->body_case == YK__MESSAGE__BODY_STOP) {
        uplink->job_id = 0;
        return yk_wire_read_stop(mail.message->stop, err);
    }
    if (uplink->job_id != 0 && mail.message->job != uplink->job_id)
        return yk_fail_protocol(err, "a message from the lead is about another job");
    uplink->pulse.heard_ms = yk_now_ms();
    uplink->said_silent = false;
    return YK_OK;
}

static void beat(yk_uplink *uplink, yk_moment moment, int64_t now_ms) {
    const Yk__Beat beat = YK__BEAT__INIT;
    if (now_ms - uplink->pulse.sent_ms < yk_uplink_interval_ms(uplink)) return;
    uplink->pulse.sent_ms = now_ms;
    yk_uplink_send(uplink, moment, &beat.base);
    yk_socket_was_refused(uplink->socket, now_ms); /* That would be a silence like any other. */
}

yk_status yk_uplink_tend(yk_uplink *uplink, yk_moment moment, int64_t now_ms, yk_error *err) {
    const yk_cluster_config *cluster = &uplink->job.cluster;
    YK_TRY(yk_check_interrupt(uplink->config.interrupt, err));
    beat(uplink, moment, now_ms);
    uplink->said_silent |=
        now_ms - uplink->pulse.checked_ms > cluster->timeout_ms / 2; /* We were frozen. */
    if (yk_pulse_has_stopped(&uplink->pulse, now_ms))
        return yk_fail(err, YK_TIMEOUT, "see the lead's log, or raise `cluster.lead_timeout`",
                       "the lead at %s has been silent for %s",
                       yk_address_phrase(&uplink->config.lead).text,
                       yk_duration_phrase(uplink->pulse.timeout_ms).text);
    if (uplink->said_silent || now_ms - uplink->pulse.heard_ms <= cluster->timeout_ms) return YK_OK;
    yk_log("the lead at %s is silent; waiting up to %s more for it",
           yk_address_phrase(&uplink->config.lead).text,
           yk_duration_phrase(cluster->lead_timeout_ms).text);
    uplink->said_silent = true;
    return YK_OK;
}
