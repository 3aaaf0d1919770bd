#include "proto/lanes.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/pulse.h"
#include "proto/credit.h"

typedef struct {
    yk_socket *socket;
    yk_credit credit;
    yk_pulse pulse;
    bool is_broken;
} lane;

struct yk_lanes {
    const yk_roster *roster;
    uint64_t job;
    lane *at;
    size_t turn; /* The lane to read next, so that a busy one cannot starve the rest. */
    size_t count, culprit;
    bool takes_filler;
};

static void send_on(yk_lanes *lanes, lane *l, yk_moment moment, const ProtobufCMessage *body,
                    yk_blob *tensor) {
    l->is_broken = l->is_broken || !yk_socket_send(l->socket, YK_THE_PEER,
                                                   (yk_stamp){lanes->job, moment}, body, tensor);
}

static void send_credit(yk_lanes *lanes, lane *l) {
    Yk__Credit credit = YK__CREDIT__INIT;
    credit.consumed = yk_credit_report(&l->credit);
    send_on(lanes, l, (yk_moment){0}, &credit.base, NULL);
}

static yk_status connect_all(yk_lanes *lanes, yk_network *network, int64_t timeout_ms,
                             yk_error *err) {
    const Yk__Open open = YK__OPEN__INIT;
    YK_TRY(YK_NEW(lanes->at, lanes->count, err));
    for (size_t i = 0; i < lanes->count; i++) {
        lane *l = &lanes->at[i];
        YK_TRY(yk_socket_connect(network, YK_DATA, &lanes->roster->servers[i], &l->socket, err));
        l->pulse = yk_pulse_start(timeout_ms, yk_now_ms());
        send_on(lanes, l, (yk_moment){0}, &open.base, NULL);
    }
    return YK_OK;
}

yk_status yk_lanes_open(yk_network *network, const yk_roster *roster, uint64_t job,
                        int64_t timeout_ms, yk_lanes **out, yk_error *err) {
    yk_lanes *lanes = NULL;
    YK_TRY(YK_NEW(lanes, 1, err));
    *lanes = (yk_lanes){.roster = roster, .job = job, .count = roster->server_count};
    YK_HAND_OVER(connect_all(lanes, network, timeout_ms, err), lanes, out, yk_lanes_destroy);
}

void yk_lanes_destroy(yk_lanes *lanes) {
    if (lanes == NULL) return;
    for (size_t i = 0; lanes->at != NULL && i < lanes->count; i++)
        yk_socket_destroy(lanes->at[i].socket);
    yk_free(lanes->at);
    yk_free(lanes);
}

void yk_lanes_ask(yk_lanes *lanes, yk_moment moment, const ProtobufCMessage *body) {
    lanes->takes_filler = body->descriptor == &yk__fill__descriptor;
    for (size_t i = 0; i < lanes->count; i++) send_on(lanes, &lanes->at[i], moment, body, NULL);
}

bool yk_lanes_have_room(const yk_lanes *lanes, size_t server) {
    return yk_credit_has_room(&lanes->at[server].credit, lanes->count);
}

void yk_lanes_send(yk_lanes *lanes, size_t server, yk_moment moment, const ProtobufCMessage *body,
                   yk_blob *tensor) {
    lane *l = &lanes->at[server];
    yk_credit_spend(&l->credit, tensor->size_bytes);
    send_on(lanes, l, moment, body, tensor);
}

static bool read_chunk(const yk_roster *roster, size_t server, const yk_mail *mail,
                       yk_delivery *out) {
    const Yk__Message *message = mail->message;
    if (message->body_case == YK__MESSAGE__BODY_STATE) {
        out->state = message->state;
        out->chunk = message->state->chunk;
    } else if (message->body_case == YK__MESSAGE__BODY_WEIGHTS) {
        out->version = message->weights->version;
        out->chunk = message->weights->chunk;
        out->is_change = message->weights->is_change;
    } else {
        return false;
    }
    if (out->chunk >= roster->chunks.count || roster->owners[out->chunk] != server) return false;
    const yk_chunk *chunk = &roster->chunks.at[out->chunk];
    return mail->tensor.size == (out->is_change ? chunk->code_bytes : chunk->size_bytes);
}

static yk_status deliver(yk_lanes *lanes, size_t server, const yk_mail *mail, yk_delivery *out,
                         yk_error *err) {
    *out = (yk_delivery){.moment = yk_wire_moment(mail->message)};
    if (!lanes->takes_filler && !read_chunk(lanes->roster, server, mail, out))
        return yk_fail_protocol(err, "it sent something that does not match the roster");
    if (yk_credit_consume(&lanes->at[server].credit, mail->tensor.size))
        send_credit(lanes, &lanes->at[server]);
    out->bytes = mail->tensor.data;
    return YK_OK;
}

static yk_status receive_from(yk_lanes *lanes, size_t server, yk_delivery *out, yk_error *err) {
    lane *l = &lanes->at[server];
    for (;;) {
        yk_mail mail;
        YK_TRY(yk_socket_receive(l->socket, &mail, err));
        if (mail.message == NULL) return YK_OK;
        const Yk__Message__BodyCase kind = mail.message->body_case;
        l->pulse.heard_ms = yk_now_ms();
        if (kind == YK__MESSAGE__BODY_STOP) return yk_wire_read_stop(mail.message->stop, err);
        if (mail.message->job != lanes->job) return yk_fail_protocol(err, "it serves another job");
        if (kind != YK__MESSAGE__BODY_CREDIT) return deliver(lanes, server, &mail, out, err);
        yk_credit_acknowledge(&l->credit, mail.message->credit->consumed);
    }
}

size_t yk_lanes_culprit(const yk_lanes *lanes) { return lanes->culprit; }

static yk_status blame(yk_lanes *lanes, size_t server, yk_status status, yk_error *err) {
    lanes->culprit = server;
    return yk_error_wrap(err, status, "the server at %s",
                         yk_address_phrase(&lanes->roster->servers[server]).text);
}

yk_status yk_lanes_receive(yk_lanes *lanes, yk_delivery *delivery, yk_error *err) {
    delivery->bytes = NULL;
    for (size_t i = 0; i < lanes->count && delivery->bytes == NULL; i++) {
        const size_t server = lanes->turn++ % lanes->count;
        const yk_status status = receive_from(lanes, server, delivery, err);
        if (status != YK_OK) return blame(lanes, server, status, err);
    }
    return YK_OK;
}

yk_status yk_lanes_tend(yk_lanes *lanes, int64_t now_ms, yk_error *err) {
    static const char remedy[] =
        "see that server's log, and check that no firewall blocks its port";
    for (size_t i = 0; i < lanes->count; i++) {
        lane *l = &lanes->at[i];
        yk_status status = YK_OK;
        if (yk_pulse_is_due(&l->pulse, now_ms)) send_credit(lanes, l);
        if (l->is_broken)
            status = yk_fail(err, YK_JOB_FAILED, remedy, "the connection failed or was closed");
        else if (yk_pulse_has_stopped(&l->pulse, now_ms))
            status = yk_fail(err, YK_TIMEOUT, remedy, "silent for %s",
                             yk_duration_phrase(l->pulse.timeout_ms).text);
        if (status != YK_OK) return blame(lanes, i, status, err);
    }
    return YK_OK;
}

void yk_lanes_wait(const yk_lanes *lanes, yk_socket *also, const yk_bell *bell,
                   int64_t timeout_ms) {
    yk_socket *sockets[YK_MAX_WAITED_SOCKETS];
    size_t count = 0;
    for (; count < lanes->count; count++) sockets[count] = lanes->at[count].socket;
    if (also != NULL) sockets[count++] = also;
    yk_sockets_wait(sockets, count, bell, timeout_ms);
}
