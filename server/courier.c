#include "server/courier.h"

#include "base/clock.h"
#include "base/memory.h"
#include "proto/lanes.h"

enum { TRIES = 2, GLANCE_MS = 5 }; /* The first try may fail only because we were frozen. */

struct yk_courier {
    yk_courier_config config;
    bool sends;
    yk_thread thread;
    atomic_bool is_cancelled, is_over;
    /* The rest is the thread's until it is joined. */
    yk_lanes *lanes;
    size_t next[YK_MAX_SERVERS]; /* For each, the first index that has not been looked at. */
    size_t culprit;
    yk_status status;
    yk_error error;
};

static void send_what_fits(yk_courier *courier, size_t server) {
    const yk_courier_config *config = &courier->config;
    for (size_t *index = &courier->next[server];
         *index < config->snapshot->size && yk_lanes_have_room(courier->lanes, server); ++*index) {
        Yk__State state;
        yk_blob *part = yk_snapshot_get(config->snapshot, *index, &state);
        if (part != NULL && config->roster->owners[state.chunk] == server)
            yk_lanes_send(courier->lanes, server, config->stamp.moment, &state.base, part);
    }
}

static yk_status carry(yk_courier *courier, yk_error *err) {
    const yk_courier_config *config = &courier->config;
    const Yk__Fetch fetch = YK__FETCH__INIT;
    if (!courier->sends) yk_lanes_ask(courier->lanes, (yk_moment){0}, &fetch.base);
    while (!courier->is_cancelled && (courier->sends || config->snapshot->missing > 0)) {
        yk_delivery delivery;
        YK_TRY(yk_lanes_receive(courier->lanes, &delivery, err));
        YK_TRY(yk_lanes_tend(courier->lanes, yk_now_ms(), err));
        for (size_t i = 0; courier->sends && i < config->roster->server_count; i++)
            send_what_fits(courier, i);
        if (delivery.bytes == NULL) yk_lanes_wait(courier->lanes, NULL, NULL, GLANCE_MS);
        else if (delivery.state != NULL && !courier->sends)
            YK_TRY(yk_snapshot_put(config->snapshot, delivery.state, delivery.bytes, err));
    }
    return YK_OK;
}

static yk_status try_once(yk_courier *courier, yk_error *err) {
    const yk_courier_config *config = &courier->config;
    memset(courier->next, 0, sizeof courier->next);
    YK_TRY(yk_lanes_open(config->network, config->roster, config->stamp.job, config->timeout_ms,
                         &courier->lanes, err));
    const yk_status status = carry(courier, err);
    courier->culprit = yk_lanes_culprit(courier->lanes);
    yk_lanes_destroy(courier->lanes);
    return status;
}

static void *run(void *argument) {
    yk_courier *courier = argument;
    int tries = 0;
    do courier->status = try_once(courier, &courier->error);
    while (courier->status != YK_OK && ++tries < TRIES);
    courier->is_over = true;
    yk_bell_ring(courier->config.bell);
    return NULL;
}

yk_status yk_courier_start(const yk_courier_config *config, yk_courier **out, yk_error *err) {
    yk_courier *courier = NULL;
    YK_TRY(YK_NEW(courier, 1, err));
    courier->config = *config;
    courier->sends = config->snapshot->missing == 0;
    YK_HAND_OVER(yk_thread_start(&courier->thread, "courier", run, courier, err), courier, out,
                 yk_free);
}

bool yk_courier_is_over(const yk_courier *courier) { return courier->is_over; }

yk_status yk_courier_finish(yk_courier *courier, size_t *culprit, yk_error *err) {
    courier->is_cancelled = true;
    yk_thread_join(&courier->thread);
    const yk_status status = courier->status;
    *culprit = courier->culprit;
    if (status != YK_OK) *err = courier->error;
    yk_free(courier);
    return status;
}
