#include "server/lead/placement.h"

#include "job/job.h"

void yk_place_chunks(const size_t *chunk_bytes, size_t chunk_count, const double *shares,
                     size_t server_count, uint32_t *owners) {
    double owed[YK_MAX_SERVERS] = {0};
    for (size_t chunk = 0; chunk < chunk_count; chunk++) {
        uint32_t neediest = 0;
        for (uint32_t server = 0; server < server_count; server++) {
            owed[server] += shares[server] * (double)chunk_bytes[chunk];
            if (owed[server] > owed[neediest]) neediest = server;
        }
        owners[chunk] = neediest;
        owed[neediest] -= (double)chunk_bytes[chunk];
    }
}
