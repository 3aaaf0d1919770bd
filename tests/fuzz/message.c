/* The header decoder, and the readers of the bodies that have more in them than numbers. */
#include "base/memory.h"
#include "proto/orders.h"
#include "proto/roster.h"
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static _Alignas(max_align_t) char room[64 << 10];
    static const yk_address lead = {.host = "127.0.0.1"};
    yk_scratch scratch = {.bytes = room, .size = sizeof room};
    const Yk__Message *message = NULL;
    yk_catalog *catalog = NULL;
    yk_roster *roster = NULL;
    static const yk_job job = {.stage_count = 2, .stages[0].freeze = {2, "w"}};
    yk_error err;
    if (yk_wire_decode((yk_bytes){data, size}, &scratch, &message, &err) != YK_OK) return 0;
    if (message->body_case == YK__MESSAGE__BODY_STOP) yk_wire_read_stop(message->stop, &err);
    if (message->body_case == YK__MESSAGE__BODY_HELLO && message->hello->data != NULL)
        yk_address_read(message->hello->data, &lead, &(yk_address){0}, &err);
    if (message->body_case == YK__MESSAGE__BODY_REPORT)
        yk_figures_read(message->report->scores, &(yk_figures){0}, &err);
    if (message->body_case == YK__MESSAGE__BODY_CATALOG)
        yk_catalog_read(message->catalog, &catalog, &err);
    if (message->body_case == YK__MESSAGE__BODY_ROSTER &&
        yk_roster_read(message->roster, &job, &lead, &roster, &err) == YK_OK)
        YK_ASSERT(yk_roster_follow(&roster, message->roster, &job, &lead, &err) == YK_OK);
    yk_free(catalog);
    yk_roster_destroy(roster);
    return 0;
}
