#include "server/server.h"

#include "base/clock.h"
#include "base/memory.h"
#include "proto/uplink.h"
#include "server/feeds.h"

typedef struct {
    yk_network *network;
    yk_socket *data;
    yk_uplink uplink;
    yk_job job;
    /* These three come with the roster. */
    yk_roster *roster;
    yk_shard *shard;
    yk_feeds *feeds;
} server;

static yk_status join(server *self, const yk_server_config *config, yk_error *err) {
    yk_address facing;
    YK_TRY(yk_address_facing(&config->lead, &facing, err));
    yk_address data = config->listen != NULL ? *config->listen : facing;
    YK_TRY(yk_network_create(&self->network, err));
    YK_TRY(yk_socket_listen(self->network, YK_DATA, &data, &self->data, err));

    /* On every interface of the lead's own host, we are wherever each peer finds the lead. */
    Yk__Endpoint endpoint = YK__ENDPOINT__INIT;
    if (!yk_address_is_any(&data)) endpoint.host = data.host;
    else if (!yk_address_is_loopback(&facing)) endpoint.host = facing.host;
    endpoint.port = data.port;
    Yk__Hello hello = YK__HELLO__INIT;
    hello.name = (char *)config->name;
    hello.data = &endpoint;
    hello.resident = config->is_resident;
    const yk_uplink_config uplink = {config->lead, config->patience_ms, config->interrupt};
    YK_TRY(yk_uplink_open(&self->uplink, self->network, &uplink, &hello, err));
    return yk_job_read_written(self->uplink.job_text, (yk_overrides){0}, &self->job, err);
}

static yk_status start(server *self, const Yk__Roster *roster, yk_error *err) {
    YK_TRY(yk_roster_read(roster, &self->uplink.config.lead, &self->roster, err));
    YK_TRY(yk_shard_create(&self->job, self->roster, roster->you, &self->shard, err));
    const yk_door door = {.socket = self->data, .job = self->uplink.job};
    return yk_feeds_create(door, self->roster, self->shard, self->job.cluster.timeout_ms,
                           &self->feeds, err);
}

static yk_status obey_lead(server *self, yk_error *err) {
    for (;;) {
        const Yk__Message *message = NULL;
        YK_TRY(yk_uplink_receive(&self->uplink, &message, err));
        if (message == NULL) return YK_OK;
        if (message->body_case == YK__MESSAGE__BODY_ROSTER && self->roster == NULL)
            YK_TRY(start(self, message->roster, err));
        if (self->shard == NULL) continue;
        YK_TRY(yk_shard_advance(self->shard, yk_wire_moment(message), err));
        if (message->body_case == YK__MESSAGE__BODY_CLIP)
            YK_TRY(yk_shard_clip(self->shard, yk_wire_moment(message), message->clip->scale, err));
    }
}

static void report_progress(server *self) {
    yk_shard_progress progress;
    if (!yk_shard_take_progress(self->shard, &progress)) return;
    Yk__Progress message = YK__PROGRESS__INIT;
    message.stage = progress.stage;
    message.sum_squares = progress.sum_squares;
    yk_uplink_send(&self->uplink, yk_shard_moment(self->shard), &message.base);
}

/* Sends after every message, so that a chunk goes back while the next ones are still coming. */
static yk_status serve_workers(server *self, yk_error *err) {
    enum { MOST_AT_ONCE = 64 }; /* Then the lead gets a turn. */
    bool received = true;
    for (int i = 0; i < MOST_AT_ONCE && received; i++) {
        YK_TRY(yk_feeds_receive(self->feeds, &received, err));
        yk_feeds_send(self->feeds, yk_now_ms());
        report_progress(self);
    }
    return YK_OK;
}

/* Workers may connect before our roster has come. What they send waits in the socket. */
static yk_status serve(server *self, yk_error *err) {
    for (;;) {
        YK_TRY(obey_lead(self, err));
        if (self->feeds != NULL) YK_TRY(serve_workers(self, err));
        YK_TRY(yk_uplink_tend(&self->uplink, (yk_moment){0}, yk_now_ms(), err));
        yk_socket *sockets[] = {self->uplink.socket, self->data};
        yk_sockets_wait(sockets, self->feeds != NULL ? 2 : 1, NULL,
                        yk_uplink_interval_ms(&self->uplink));
    }
}

yk_status yk_server_run(const yk_server_config *config, yk_error *err) {
    server *self = NULL;
    YK_TRY(YK_NEW(self, 1, err));
    yk_status status = join(self, config, err);
    if (status == YK_OK) status = serve(self, err);
    yk_uplink_leave(&self->uplink, status, err);
    yk_uplink_close(&self->uplink);
    yk_socket_destroy(self->data);
    yk_network_destroy(self->network);
    yk_feeds_destroy(self->feeds);
    yk_shard_destroy(self->shard);
    yk_roster_destroy(self->roster);
    yk_free(self);
    return status == YK_FINISHED ? YK_OK : status;
}
