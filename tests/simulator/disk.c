#include "tests/simulator/disk.h"

#include <inttypes.h>
#include <string.h>

#include "server/archive.h"
#include "server/chronicle.h"
#include "server/output.h"
#include "tests/simulator/referee.h"

static struct {
    yk_checkpoint last;
    uint64_t lines;
    int64_t full_until;
    bool has_model;
} disk;

void sim_disk_fill(int64_t until) { disk.full_until = until; }

void sim_disk_end(void) {
    sim_expect(disk.has_model);
    sim_referee_count_lines(disk.lines);
    yk_snapshot_destroy(disk.last.snapshot);
    memset(&disk, 0, sizeof disk);
}

static bool is_killed(void) { return sim_process_in_hand()->is_killed; }

static yk_checkpoint copy_of(const yk_job *job, const yk_checkpoint *from) {
    yk_checkpoint copy = {.position = from->position};
    const yk_snapshot *s = from->snapshot;
    yk_error err;
    sim_expect(yk_snapshot_create(job, s->catalog, &copy.snapshot, &err) == YK_OK);
    for (size_t i = 0; i < s->size; i++)
        if (s->parts[i] != NULL) yk_snapshot_share(copy.snapshot, i, s->parts[i]);
    memcpy(copy.snapshot->updates, s->updates, s->chunks.segment_count * sizeof *s->updates);
    return copy;
}

/* What the product calls. */

yk_status yk_archive_add(const yk_job *job, const char *job_text, const yk_checkpoint *checkpoint,
                         yk_error *err) {
    sim_sleep(sim_draw(sim_chance(10) ? 500 * SIM_MS : 20 * SIM_MS));
    sim_referee_inspect(checkpoint);
    if (is_killed() || sim_now() < disk.full_until)
        return yk_fail(err, YK_SYSTEM, "", "the disk is full");
    sim_trace("saved step %" PRIu64, checkpoint->position.step);
    yk_snapshot_destroy(disk.last.snapshot);
    disk.last = copy_of(job, checkpoint);
    return YK_OK;
}

yk_status yk_archive_resume(const yk_job *job, yk_checkpoint *out, yk_error *err) {
    *out = disk.last.snapshot != NULL ? copy_of(job, &disk.last) : (yk_checkpoint){0};
    return YK_OK;
}

yk_status yk_checkpoint_write_model(const char *path, const yk_snapshot *snapshot, yk_error *err) {
    if (strstr(path, "best") != NULL || is_killed()) return YK_OK;
    sim_referee_inspect_model(snapshot);
    disk.has_model = true;
    return YK_OK;
}

yk_status yk_output_open(const char *folder, yk_start_mode mode, const char *job_text,
                         const char *address, yk_output **out, yk_error *err) {
    *out = NULL;
    return YK_OK;
}

void yk_output_close(yk_output *output, bool has_finished) {}
yk_status yk_output_take_over(yk_output *output, yk_error *err) { return YK_OK; }
const char *yk_output_model_path(const yk_output *output) { return "model.safetensors"; }

yk_status yk_output_rewind(yk_output *output, const yk_position *position, yk_error *err) {
    if (is_killed()) return YK_OK;
    sim_expect(position->records <= disk.lines && position->records >= disk.last.position.records);
    disk.lines = position->records;
    return YK_OK;
}

yk_status yk_chronicle_create(const yk_job *job, yk_chronicle **out, yk_error *err) {
    return YK_OK;
}
void yk_chronicle_destroy(yk_chronicle *chronicle) {}
void yk_chronicle_open(yk_chronicle *chronicle, bool is_resumed) {}
void yk_chronicle_hear(yk_chronicle *chronicle, const yk_lead_action *action) {}

yk_status yk_output_log(yk_output *output, const char *worker, yk_note note, double unix_seconds,
                        yk_error *err) {
    return YK_OK;
}

yk_status yk_output_record(yk_output *output, const yk_record *record, double unix_seconds,
                           yk_error *err) {
    if (is_killed()) return YK_OK;
    sim_trace("recorded %s %" PRIu64 " of %zu workers",
              record->kind == YK_TASK_TRAIN ? "step" : "validation", record->step,
              record->worker_count);
    sim_referee_read(disk.lines++, record);
    return YK_OK;
}
