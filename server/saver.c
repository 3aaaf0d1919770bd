#include "server/saver.h"

#include <stdatomic.h>
#include <string.h>

#include "base/bitset.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/pulse.h"
#include "base/safetensors.h"
#include "proto/lanes.h"

struct yk_saver {
    yk_saver_config config;
    yk_thread thread;
    atomic_bool cancelled;
    /* The rest is the thread's until it is joined. */
    yk_lanes *lanes;
    char **values; /* By tensor. */
    yk_bitset arrived;
    yk_status status;
    yk_error error;
};

static yk_status make_room(yk_saver *saver, yk_error *err) {
    const yk_catalog *catalog = saver->config.roster->catalog;
    YK_TRY(yk_bitset_init(&saver->arrived, saver->config.roster->chunks.count, err));
    YK_TRY(YK_NEW(saver->values, catalog->tensor_count, err));
    for (size_t i = 0; i < catalog->tensor_count; i++) {
        const yk_tensor *tensor = &catalog->tensors[i];
        if (tensor->role == YK_ALIAS) saver->values[i] = saver->values[tensor->alias_of];
        else YK_TRY(YK_NEW(saver->values[i], yk_tensor_bytes(tensor), err));
    }
    return YK_OK;
}

/* Whether the delivery was news. */
static bool store(yk_saver *saver, const yk_delivery *delivery) {
    const yk_chunks *chunks = &saver->config.roster->chunks;
    if (yk_bitset_has(&saver->arrived, delivery->chunk)) return false;
    yk_bitset_add(&saver->arrived, delivery->chunk);
    YK_EACH_SEGMENT(segment, chunks, chunks->at[delivery->chunk].segments) {
        memcpy(saver->values[segment->tensor] + segment->tensor_offset,
               delivery->bytes + segment->chunk_offset, segment->size_bytes);
    }
    return true;
}

static yk_status gather(yk_saver *saver, yk_error *err) {
    const yk_saver_config *config = &saver->config;
    YK_TRY(yk_lanes_open(config->network, config->roster, config->stamp.job, config->timeout_ms,
                         &saver->lanes, err));
    yk_lanes_pull(saver->lanes, config->stamp.moment, config->stamp.moment.version, true);
    for (size_t missing = config->roster->chunks.count; missing > 0;) {
        if (saver->cancelled) return yk_fail(err, YK_INTERRUPTED, "", "interrupted");
        yk_delivery delivery;
        YK_TRY(yk_lanes_receive(saver->lanes, &delivery, err));
        YK_TRY(yk_lanes_tend(saver->lanes, yk_now_ms(), err));
        if (delivery.bytes != NULL) missing -= store(saver, &delivery);
        else yk_lanes_wait(saver->lanes, NULL, NULL, yk_pulse_interval_ms(config->timeout_ms));
    }
    return YK_OK;
}

static yk_status save(yk_saver *saver, yk_error *err) {
    const yk_catalog *catalog = saver->config.roster->catalog;
    YK_TRY(make_room(saver, err));
    YK_TRY(gather(saver, err));
    return yk_safetensors_write(saver->config.path, catalog->tensors,
                                (const void *const *)saver->values, catalog->tensor_count, err);
}

static void *run(void *argument) {
    yk_saver *saver = argument;
    saver->status = save(saver, &saver->error);
    yk_lanes_destroy(saver->lanes);
    yk_bell_ring(saver->config.bell);
    return NULL;
}

yk_status yk_saver_start(const yk_saver_config *config, yk_saver **out, yk_error *err) {
    yk_saver *saver = NULL;
    YK_TRY(YK_NEW(saver, 1, err));
    saver->config = *config;
    YK_HAND_OVER(yk_thread_start(&saver->thread, "saver", run, saver, err), saver, out, yk_free);
}

yk_status yk_saver_finish(yk_saver *saver, yk_error *err) {
    const yk_catalog *catalog = saver->config.roster->catalog;
    saver->cancelled = true;
    yk_thread_join(&saver->thread);
    const yk_status status = saver->status;
    if (status != YK_OK) *err = saver->error;
    for (size_t i = 0; saver->values != NULL && i < catalog->tensor_count; i++)
        if (catalog->tensors[i].role != YK_ALIAS) yk_free(saver->values[i]);
    yk_free(saver->values);
    yk_bitset_free(&saver->arrived);
    yk_free(saver);
    return yk_error_wrap(err, status, "saving the model");
}
