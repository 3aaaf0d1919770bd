#include "worker/client/relay.h"

#include "base/catalog.h"
#include "base/clock.h"
#include "base/memory.h"

static yk_status start_session(yk_relay *relay, const Yk__Roster *message, yk_error *err) {
    yk_roster *roster = NULL;
    YK_TRY(yk_roster_read(message, &relay->uplink.config.lead, &roster, err));
    relay->roster = roster;
    /* The lead has compared these too, but the sizes of the trainer's buffers depend on it. */
    YK_TRY(yk_catalog_compare(roster->catalog, relay->catalog, err));
    YK_TRY(yk_session_init(&relay->session, &relay->job, relay->roster, err));
    return yk_lanes_open(relay->network, relay->roster, relay->uplink.job,
                         relay->job.cluster.timeout_ms, &relay->lanes, err);
}

static yk_status obey(yk_relay *relay, const Yk__Message *message, yk_error *err) {
    if (message->body_case == YK__MESSAGE__BODY_ROSTER && relay->declared && relay->roster == NULL)
        YK_TRY(start_session(relay, message->roster, err));
    if (relay->roster == NULL) return YK_OK;
    yk_session_advance(&relay->session, yk_wire_moment(message));
    if (message->body_case != YK__MESSAGE__BODY_ASSIGNMENT) return YK_OK;
    const Yk__Assignment *sent = message->assignment;
    const yk_assignment assignment = {
        (yk_task_kind)sent->kind, sent->step, sent->version, {sent->first, sent->count}};
    return yk_session_assign(&relay->session, yk_wire_moment(message), &assignment, err);
}

/* One message from each side at most, so that the trainer is never locked out for long. */
static yk_status receive(yk_relay *relay, bool *received, yk_error *err) {
    const Yk__Message *message = NULL;
    yk_delivery delivery = {0};
    YK_TRY(yk_uplink_receive(&relay->uplink, &message, err));
    if (message != NULL) YK_TRY(obey(relay, message, err));
    if (relay->lanes != NULL) YK_TRY(yk_lanes_receive(relay->lanes, &delivery, err));
    if (delivery.bytes != NULL)
        yk_session_store(&relay->session, delivery.moment, delivery.version, delivery.chunk,
                         delivery.bytes);
    *received = message != NULL || delivery.bytes != NULL;
    return YK_OK;
}

static void send_data(yk_relay *relay) {
    yk_session *session = &relay->session;
    uint64_t version = 0;
    bool with_frozen = false;
    if (yk_session_take_pull(session, &version, &with_frozen))
        yk_lanes_pull(relay->lanes, session->moment, version, with_frozen);
    for (size_t server = 0; server < relay->roster->server_count; server++) {
        while (yk_lanes_have_room(relay->lanes, server)) {
            Yk__Push push;
            yk_blob *tensor = yk_outbox_take(session->outbox, server, &push);
            if (tensor == NULL) break;
            yk_lanes_push(relay->lanes, session->moment, &push, tensor);
        }
    }
}

static yk_status declare(yk_relay *relay, yk_error *err) {
    Yk__Catalog *message = NULL;
    YK_TRY(yk_catalog_message(relay->catalog, &message, err));
    yk_uplink_send(&relay->uplink, relay->session.moment, &message->base);
    yk_free(message);
    relay->declared = true;
    return YK_OK;
}

static void send_report(yk_relay *relay) {
    yk_report report;
    if (!yk_session_take_report(&relay->session, &report)) return;
    Yk__Report message = YK__REPORT__INIT;
    message.kind = report.kind;
    message.step = report.step;
    message.loss = report.totals.loss;
    message.correct = report.totals.correct;
    message.weight = report.weight;
    yk_uplink_send(&relay->uplink, relay->session.moment, &message.base);
}

static yk_status take_turn(yk_relay *relay, bool *received, yk_error *err) {
    YK_TRY(receive(relay, received, err));
    if (relay->lanes != NULL) send_data(relay);
    if (relay->catalog != NULL && !relay->declared) YK_TRY(declare(relay, err));
    send_report(relay);
    const int64_t now_ms = yk_now_ms();
    YK_TRY(yk_uplink_tend(&relay->uplink, relay->session.moment, now_ms, err));
    const yk_status status =
        relay->lanes != NULL ? yk_lanes_tend(relay->lanes, now_ms, err) : YK_OK;
    /* The lead's own shard is the first that we miss when its process dies. */
    if (status == YK_OK || now_ms - relay->uplink.pulse.heard_ms < 1000) return status;
    return yk_fail(err, YK_TIMEOUT, "see the lead's log", "the lead at %s has gone",
                   yk_address_phrase(&relay->uplink.config.lead).text);
}

static void *run(void *argument) {
    yk_relay *relay = argument;
    const int64_t interval_ms = yk_uplink_interval_ms(&relay->uplink);
    for (;;) {
        bool received = false;
        yk_monitor_enter(&relay->monitor);
        if (relay->status == YK_OK) relay->status = take_turn(relay, &received, &relay->error);
        const bool is_over = relay->status != YK_OK;
        yk_monitor_leave(&relay->monitor);
        yk_monitor_notify(&relay->monitor);
        if (is_over) break;
        if (received) continue;
        if (relay->lanes != NULL)
            yk_lanes_wait(relay->lanes, relay->uplink.socket, &relay->bell, interval_ms);
        else yk_sockets_wait(&relay->uplink.socket, 1, &relay->bell, interval_ms);
        yk_bell_answer(&relay->bell);
    }
    /* Said at once, and not at close: the trainer may be deep in a long computation. */
    yk_uplink_leave(&relay->uplink, relay->status, &relay->error);
    return NULL;
}

yk_status yk_relay_open(yk_relay *relay, const yk_uplink_config *config, const char *name,
                        yk_error *err) {
    Yk__Hello hello = YK__HELLO__INIT;
    hello.name = (char *)name;
    yk_monitor_init(&relay->monitor);
    YK_TRY(yk_bell_open(&relay->bell, err));
    YK_TRY(yk_network_create(&relay->network, err));
    YK_TRY(yk_uplink_open(&relay->uplink, relay->network, config, &hello, err));
    YK_TRY(yk_job_read_written(relay->uplink.job_text, (yk_overrides){0}, &relay->job, err));
    return yk_thread_start(&relay->thread, "relay", run, relay, err);
}

void yk_relay_close(yk_relay *relay, yk_status status, const yk_error *why) {
    const bool has_failed = status != YK_OK && status != YK_FINISHED && why != NULL;
    yk_monitor_enter(&relay->monitor);
    if (relay->status == YK_OK) {
        relay->status = has_failed ? status : YK_FINISHED;
        relay->error = has_failed ? *why : (yk_error){.cause = "it said goodbye"};
    }
    yk_monitor_leave(&relay->monitor);
    if (relay->thread.running) yk_bell_ring(&relay->bell);
    yk_thread_join(&relay->thread);

    yk_lanes_destroy(relay->lanes);
    yk_uplink_close(&relay->uplink);
    yk_network_destroy(relay->network);
    yk_session_free(&relay->session);
    yk_roster_destroy(relay->roster);
    yk_free(relay->catalog);
    yk_bell_close(&relay->bell);
    yk_monitor_destroy(&relay->monitor);
}
