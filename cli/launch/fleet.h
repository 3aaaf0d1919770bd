/* The hosts of a launched job, as they come and go: calls each, briefs it, sends what it lacks, and
 * calls again when it is lost. What runs on them is for campaign.h.
 *
 *     AWAY -> CALLED -> PLACED -> BRIEFED -> READY -> ENDED            lost at any point: AWAY
 */
#pragma once

#include "cli/launch/contact.h"
#include "cli/launch/crew.h"
#include "cli/launch/results.h"
#include "cli/launch/shifts.h"

typedef enum {
    YK_HOST_AWAY,
    YK_HOST_CALLED,
    YK_HOST_PLACED,
    YK_HOST_BRIEFED,
    YK_HOST_READY,
    YK_HOST_ENDED,
} yk_host_stage;

typedef struct {
    yk_contact *contact;
    const char *name;
    yk_host_stage stage;
    yk_shift call;
    yk_status trouble; /* Why it is away, if it is. */
    yk_error why;
    int64_t lost_ms;
    bool serves;
    bool is_vetted; /* It and the lead's host can reach each other. */
    bool is_knocking;
    int knocks[YK_MAX_SERVERS];
    yk_listing offers, wants;
    size_t workers;
    yk_shift slots[YK_MOST_SLOTS];
} yk_member;

typedef struct {
    const yk_arguments *arguments;
    const yk_job *job;
    const yk_venue *venue;
    yk_results *results;
    void *context;
    /* For `news`, `exited` and `leaving`. */
    void (*hear)(void *context, yk_member *member, const yk_message *message);
} yk_fleet_config;

/* Starts zeroed. */
typedef struct {
    yk_fleet_config config;
    yk_contact *contacts;
    yk_member *members, *end, *lead;
    yk_member *latecomer; /* That is being vetted, or NULL. */
    yk_path lead_output;  /* On its host. */
    bool is_mustered;     /* From then on, a host that is away is called again. */
    bool is_disbanding;
} yk_fleet;

/* Checks every host, picks the lead's, and waits until each is READY or has been named as away.
 * A mistake of the user's on any host fails it. */
yk_status yk_fleet_muster(yk_fleet *fleet, const yk_fleet_config *config, yk_error *err);

/* Waits a moment, and deals with what has come. Fails only if the output cannot be kept. */
yk_status yk_fleet_tend(yk_fleet *fleet, yk_error *err);

/* Stops the lead, which saves a checkpoint if it is still running, and then the rest. Returns
 * whether all of the output is here. A second Ctrl-C does not wait for that. */
bool yk_fleet_disband(yk_fleet *fleet);
void yk_fleet_destroy(yk_fleet *fleet);

#define YK_EACH_MEMBER(m, fleet) for (yk_member * (m) = (fleet)->members; (m) < (fleet)->end; (m)++)
