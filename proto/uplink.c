#include "proto/uplink.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum { DEFAULT_PATIENCE_MS = 10 * 60 * 1000 };
enum { QUIET_WAIT_MS = 2000 }; /* A longer wait for the lead is worth a line. */

static yk_status keep_text(const char *text, char **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, strlen(text) + 1, err));
    memcpy(*out, text, strlen(text));
    return YK_OK;
}

static yk_status accept_welcome(yk_uplink *uplink, const Yk__Message *message, yk_error *err) {
    if (message->body_case != YK__MESSAGE__BODY_WELCOME || message->job == 0 ||
        message->welcome->timeout_ms <= 0)
        return yk_fail_protocol(err, "the lead's first message is not a welcome");
    uplink->job = message->job;
    uplink->pulse = yk_pulse_start(message->welcome->timeout_ms, yk_now_ms());
    YK_TRY(keep_text(message->welcome->name, &uplink->name, err));
    return keep_text(message->welcome->job, &uplink->job_text, err);
}

static yk_status await_welcome(yk_uplink *uplink, yk_error *err) {
    const yk_phrase lead = yk_address_phrase(&uplink->config.lead);
    const yk_phrase patience = yk_duration_phrase(uplink->config.patience_ms);
    const int64_t start_ms = yk_now_ms();
    for (bool said = false;;) {
        const Yk__Message *message = NULL;
        YK_TRY(yk_uplink_receive(uplink, &message, err));
        if (message != NULL) return accept_welcome(uplink, message, err);
        YK_TRY(yk_check_interrupt(uplink->config.interrupt, err));
        const int64_t waited_ms = yk_now_ms() - start_ms;
        if (waited_ms > uplink->config.patience_ms)
            return yk_fail(err, YK_TIMEOUT,
                           "check that `yoke server JOB` listens there, and any firewall between",
                           "no lead answered at %s within %s", lead.text, patience.text);
        if (!said && waited_ms > QUIET_WAIT_MS) {
            yk_log("waiting up to %s for the lead at %s", patience.text, lead.text);
            said = true;
        }
        yk_sockets_wait(&uplink->socket, 1, NULL, 100);
    }
}

yk_status yk_uplink_open(yk_uplink *uplink, yk_network *network, const yk_uplink_config *config,
                         const Yk__Hello *hello, yk_error *err) {
    char host[256] = "";
    Yk__Hello named = *hello;
    if (named.name == NULL || named.name[0] == '\0') {
        gethostname(host, sizeof host - 1);
        host[strcspn(host, ".")] = '\0';
        named.name = host;
    }
    uplink->config = *config;
    if (config->patience_ms <= 0) uplink->config.patience_ms = DEFAULT_PATIENCE_MS;
    if (config->lead.port == 0)
        return yk_fail(err, YK_BAD_INPUT, "use the address that the lead wrote to OUTPUT/address",
                       "cannot join at port 0");
    YK_TRY(yk_socket_connect(network, YK_CONTROL, &config->lead, &uplink->socket, err));
    yk_uplink_send(uplink, (yk_moment){0}, &named.base);
    return await_welcome(uplink, err);
}

void yk_uplink_leave(yk_uplink *uplink, yk_status status, const yk_error *why) {
    const Yk__Stop stop = yk_wire_stop(status, why);
    if (uplink->job != 0) yk_uplink_send(uplink, (yk_moment){0}, &stop.base);
}

void yk_uplink_close(yk_uplink *uplink) {
    yk_socket_destroy(uplink->socket);
    yk_free(uplink->job_text);
    yk_free(uplink->name);
    *uplink = (yk_uplink){0};
}

void yk_uplink_send(yk_uplink *uplink, yk_moment moment, const ProtobufCMessage *body) {
    yk_socket_send(uplink->socket, YK_THE_PEER, (yk_stamp){uplink->job, moment}, body, NULL);
}

yk_status yk_uplink_receive(yk_uplink *uplink, const Yk__Message **message, yk_error *err) {
    yk_mail mail;
    const yk_status status = yk_socket_receive(uplink->socket, &mail, err);
    if (status != YK_OK)
        return yk_error_wrap(err, status, "from %s", yk_address_phrase(&uplink->config.lead).text);
    *message = mail.message;
    if (mail.message == NULL) return YK_OK;
    if (mail.message->body_case == YK__MESSAGE__BODY_STOP) {
        uplink->job = 0;
        return yk_wire_read_stop(mail.message->stop, err);
    }
    if (uplink->job != 0 && mail.message->job != uplink->job)
        return yk_fail_protocol(err, "a message from the lead is about another job");
    uplink->pulse.heard_ms = yk_now_ms();
    return YK_OK;
}

yk_status yk_uplink_tend(yk_uplink *uplink, yk_moment moment, int64_t now_ms, yk_error *err) {
    const Yk__Beat beat = YK__BEAT__INIT;
    YK_TRY(yk_check_interrupt(uplink->config.interrupt, err));
    if (yk_pulse_is_due(&uplink->pulse, now_ms)) yk_uplink_send(uplink, moment, &beat.base);
    if (!yk_pulse_has_stopped(&uplink->pulse, now_ms)) return YK_OK;
    return yk_fail(err, YK_TIMEOUT, "see the lead's log, or raise `cluster.timeout`",
                   "the lead at %s has been silent for %s",
                   yk_address_phrase(&uplink->config.lead).text,
                   yk_duration_phrase(uplink->pulse.timeout_ms).text);
}
