#include "cli/outlook.h"

#include <math.h>

#include "server/lead/balance.h"

static const double payload = 0.955; /* Of a line rate, after Ethernet's, IP's and TCP's headers. */
static const double worthwhile = 1.05;

static void add_host(yk_layout *layout, const yk_host *host, bool serves) {
    if (host->works)
        layout->seats[layout->seat_count++] =
            (yk_seat){.site = layout->site_count, .sample_s = 1 / host->samples_per_s};
    layout->sites[layout->site_count++] =
        (yk_site){.bytes_per_s = host->bits_per_s / 8 * payload, .serves = serves};
}

/* Without `cluster.balance` the shares of the batch are even, so all go at the slowest's pace. */
static yk_forecast arrange(yk_layout *layout) {
    if (layout->job->cluster.balance) return yk_layout_arrange(layout, true);
    double slowest_s = 0;
    for (size_t i = 0; i < layout->seat_count; i++)
        slowest_s = fmax(slowest_s, layout->seats[i].sample_s);
    for (size_t i = 0; i < layout->seat_count; i++) layout->seats[i].sample_s = slowest_s;
    yk_layout_place(layout);
    return yk_layout_forecast(layout);
}

static void count_samples(const yk_layout *layout, int team, double *samples) {
    const yk_sync_config *sync = &layout->job->sync;
    const uint64_t slices =
        layout->batch.slices * (sync->mode == YK_LOCAL ? (uint64_t)sync->steps : 1);
    double costs[YK_MAX_WORKERS];
    uint64_t counts[YK_MAX_WORKERS];
    size_t sites[YK_MAX_WORKERS], count = 0;
    for (const yk_seat *s = layout->seats; s < layout->seats + layout->seat_count; s++) {
        costs[count] = s->sample_s;
        sites[count] = s->site;
        count += s->team == team;
    }
    yk_balance(slices, costs, count, counts);
    for (size_t i = 0; i < count; i++)
        samples[sites[i]] = (double)layout->batch.samples.count * (double)counts[i] /
                            (double)slices / layout->team_count;
}

/* Adds the hosts that work, or those that do not, in turn until there are `count`. */
static void repeat(yk_layout *layout, const yk_hosts *hosts, bool works, size_t count,
                   size_t *servers) {
    for (size_t i = 0; count > 0; i = (i + 1) % hosts->count) {
        if (hosts->at[i].works != works) continue;
        const bool serves = hosts->at[i].serves && *servers < YK_MAX_SERVERS;
        add_host(layout, &hosts->at[i], serves);
        *servers += serves;
        count--;
    }
}

/* Makes `layout` that of `worker_hosts` like the outlook's, with spare hosts in proportion. */
static yk_outlook_size resize(const yk_outlook *outlook, size_t worker_hosts, yk_layout *layout) {
    const size_t workers = outlook->layout.seat_count, spares = outlook->hosts->count - workers;
    yk_outlook_size size = {.worker_hosts = worker_hosts};
    layout->site_count = layout->seat_count = 0;
    layout->team_count = 1;
    repeat(layout, outlook->hosts, true, worker_hosts, &size.servers);
    const size_t more =
        YK_MIN(yk_divide_up(spares * worker_hosts, workers), YK_MAX_SERVERS - size.servers);
    repeat(layout, outlook->hosts, false, more, &size.servers);
    if (size.servers == 0) {
        layout->sites[0].serves = true;
        size.servers = 1;
    }
    size.forecast = arrange(layout);
    return size;
}

/* The network is to blame if the largest cluster would gain much from links without a limit. */
static yk_outlook_limit limit_of(yk_layout *largest, double best_s) {
    for (size_t i = 0; i < largest->site_count; i++) largest->sites[i].bytes_per_s = 1e15;
    return arrange(largest).step_s * 1.25 < best_s ? YK_LIMIT_NETWORK : YK_LIMIT_SLICES;
}

/* Tries 1 to 8 hosts, and then four sizes in each doubling, to one beyond the table. */
static void find_enough(yk_outlook *outlook, yk_layout *scratch) {
    yk_outlook_size sizes[32];
    size_t count = 0, first = 0;
    double best_s = INFINITY;
    for (size_t hosts = 1, stride = 1; hosts <= (size_t)2 * YK_OUTLOOK_MOST_HOSTS;
         hosts += stride) {
        YK_ASSERT(count < YK_COUNT(sizes));
        sizes[count] = resize(outlook, hosts, scratch);
        best_s = fmin(best_s, sizes[count++].forecast.step_s);
        if (hosts == 8 * stride) stride *= 2;
    }
    while (sizes[first].forecast.step_s > worthwhile * best_s) first++;
    outlook->enough = sizes[first];
    if (outlook->enough.worker_hosts <= YK_OUTLOOK_MOST_HOSTS)
        outlook->limit = limit_of(scratch, best_s);
}

void yk_outlook_make(const yk_layout *empty, const yk_hosts *hosts, yk_outlook *out) {
    static const size_t sizes[YK_OUTLOOK_SIZES] = {1, 2, 4, 8, 32, YK_OUTLOOK_MOST_HOSTS};
    *out = (yk_outlook){.hosts = hosts, .layout = *empty};
    for (size_t i = 0; i < hosts->count; i++)
        add_host(&out->layout, &hosts->at[i], hosts->at[i].serves);
    out->forecast = arrange(&out->layout);
    for (int team = 0; team < out->layout.team_count; team++)
        count_samples(&out->layout, team, out->samples);
    yk_layout scratch = *empty;
    for (size_t i = 0; i < YK_OUTLOOK_SIZES; i++) out->sizes[i] = resize(out, sizes[i], &scratch);
    find_enough(out, &scratch);
}
