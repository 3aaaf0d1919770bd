#include "server/lead/placement.h"

#include "job/job.h"

void yk_place_chunks(const size_t *chunk_bytes, size_t chunk_count, size_t server_count,
                     uint32_t *owners) {
    size_t held[YK_MAX_SERVERS] = {0};
    for (size_t chunk = 0; chunk < chunk_count; chunk++) {
        uint32_t emptiest = 0;
        for (uint32_t server = 1; server < server_count; server++)
            if (held[server] < held[emptiest]) emptiest = server;
        owners[chunk] = emptiest;
        held[emptiest] += chunk_bytes[chunk];
    }
}
