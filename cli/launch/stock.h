/* What a host needs of the launcher's files. A file that it has at the same path, with the same
 * size and time, is used where it is: that is a shared disk. Any other is copied, once. */
#pragma once

#include "cli/launch/cargo.h"
#include "cli/launch/parcels.h"
#include "cli/launch/premises.h"

/* Starts zeroed. */
typedef struct {
    yk_listing offers[YK_OFFER_KINDS]; /* An entry's mark is its number among them all. */
    size_t offer_count;
    yk_receiver receiver;
    yk_words overrides; /* That lead a worker to the copies. */
    yk_path project;    /* Where a command is to run. */
    bool takes_output;  /* The launcher's checkpoints are newer than any here. */
} yk_stock;

yk_status yk_stock_note(yk_stock *stock, const yk_message *offer, yk_error *err);

/* Says `want NUMBER NAME` of each file that is lacking, and then `wanted`. */
yk_status yk_stock_order(yk_stock *stock, const yk_premises *premises, yk_channel *channel,
                         yk_error *err);

yk_status yk_stock_shelve(yk_stock *stock, const yk_premises *premises,
                          yk_error *err); /* All came. */
void yk_stock_clear(yk_stock *stock);
