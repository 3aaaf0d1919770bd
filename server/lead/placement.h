/* Which server holds which chunk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Gives each server its share of the bytes, and keeps to that along the model, so that all of them
 * are busy throughout a backward pass. Writes one owner for each chunk. */
void yk_place_chunks(const size_t *chunk_bytes, size_t chunk_count, const double *shares,
                     size_t server_count, uint32_t *owners);
