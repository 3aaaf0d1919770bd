#include "server/keeper.h"

#include "base/log.h"
#include "base/memory.h"
#include "server/archive.h"
#include "server/courier.h"

struct yk_keeper {
    yk_keeper_config config;
    yk_snapshot *kept, *coming;
    yk_courier *courier;

    yk_thread writer;
    atomic_bool is_written;
    yk_writing writing; /* These three are the writer's until it is joined. */
    yk_status status;
    yk_error error;
};

yk_status yk_keeper_create(const yk_keeper_config *config, yk_snapshot *resumed, yk_keeper **out,
                           yk_error *err) {
    if (YK_NEW(*out, 1, err) != YK_OK) {
        yk_snapshot_destroy(resumed);
        return YK_NO_MEMORY;
    }
    (*out)->config = *config;
    (*out)->kept = resumed;
    return YK_OK;
}

static void recall(yk_keeper *keeper) {
    yk_error ignored;
    if (keeper->courier != NULL) yk_courier_finish(keeper->courier, &(size_t){0}, &ignored);
    yk_snapshot_destroy(keeper->coming);
    keeper->courier = NULL;
    keeper->coming = NULL;
}

void yk_keeper_destroy(yk_keeper *keeper) {
    if (keeper == NULL) return;
    recall(keeper);
    yk_thread_join(&keeper->writer);
    yk_snapshot_destroy(keeper->kept);
    yk_free(keeper);
}

static yk_status write_model(const yk_keeper *keeper, const char *name, yk_error *err) {
    const yk_path path = yk_path_in(keeper->config.job->output, name);
    return yk_checkpoint_write_model(path.text, keeper->kept, err);
}

/* The models go first: they matter most if the disk is filling, and a checkpoint that knows of a
 * best one must never be without it. With the final model safe, its checkpoint is a courtesy. */
static yk_status write_all(const yk_keeper *keeper, yk_error *err) {
    const yk_writing *writing = &keeper->writing;
    if (writing->is_final) YK_TRY(write_model(keeper, "model.safetensors", err));
    if (writing->is_best) YK_TRY(write_model(keeper, "best.safetensors", err));
    const yk_status status = yk_archive_add(keeper->config.job, keeper->config.job_text,
                                            &(yk_checkpoint){writing->position, keeper->kept}, err);
    if (status == YK_OK || !writing->is_final) return status;
    yk_log("warning: the last checkpoint was not written: %s", err->cause);
    return YK_OK;
}

static void *run_writer(void *argument) {
    yk_keeper *keeper = argument;
    keeper->status = write_all(keeper, &keeper->error);
    keeper->is_written = true;
    yk_bell_ring(keeper->config.bell);
    return NULL;
}

yk_status yk_keeper_perform(yk_keeper *keeper, const yk_lead_action *action,
                            const yk_roster *roster, yk_error *err) {
    const yk_keeper_config *config = &keeper->config;
    if (action->kind == YK_ACTION_WRITE) {
        keeper->writing = action->writing;
        return yk_thread_start(&keeper->writer, "writer", run_writer, keeper, err);
    }
    recall(keeper);
    if (action->kind == YK_ACTION_RECALL) return YK_OK;
    if (action->kind == YK_ACTION_GATHER)
        YK_TRY(yk_snapshot_create(config->job, roster->catalog, &keeper->coming, err));
    const yk_courier_config errand = {config->network,
                                      roster,
                                      {config->job_id, action->moment},
                                      config->job->cluster.timeout_ms,
                                      keeper->coming != NULL ? keeper->coming : keeper->kept,
                                      config->bell};
    return yk_courier_start(&errand, &keeper->courier, err);
}

bool yk_keeper_take_event(yk_keeper *keeper, yk_lead_event *event, yk_error *why) {
    if (atomic_exchange(&keeper->is_written, false)) {
        yk_thread_join(&keeper->writer);
        *why = keeper->error;
        *event = (yk_lead_event){YK_EVENT_WRITTEN, .why = {keeper->status, why}};
        return true;
    }
    if (keeper->courier == NULL || !yk_courier_is_over(keeper->courier)) return false;
    size_t culprit = 0;
    const yk_status status = yk_courier_finish(keeper->courier, &culprit, why);
    keeper->courier = NULL;
    if (status == YK_OK) {
        yk_snapshot_destroy(keeper->kept);
        keeper->kept = keeper->coming;
        keeper->coming = NULL;
        *event = (yk_lead_event){.kind = YK_EVENT_GATHERED};
    } else if (status == YK_NO_MEMORY || status == YK_SYSTEM) { /* Our own, and no server's. */
        *event = (yk_lead_event){YK_EVENT_FAIL, .why = {status, why}};
    } else {
        *event = (yk_lead_event){YK_EVENT_UNREACHED, .unreached = {culprit, why}};
    }
    return true;
}
