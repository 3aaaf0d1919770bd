#include "proto/curve.h"

#include <errno.h>
#include <string.h>
#include <zmq.h>

#include "base/memory.h"
#include "base/thread.h"

enum { KEY_BYTES = 32, KEY_LETTERS = 40 };

struct yk_curve {
    uint8_t secret[KEY_BYTES], public[KEY_BYTES];
    void *handler;
    yk_thread thread;
};

/* The frames of a ZAP request (ZeroMQ's RFC 27). False once the context is ending. */
enum { VERSION, REQUEST_ID, DOMAIN, ADDRESS, IDENTITY, MECHANISM, CLIENT_KEY, FRAME_COUNT };

static bool answer(yk_curve *curve) {
    char frames[FRAME_COUNT + 1][64];
    int sizes[FRAME_COUNT + 1] = {0}, count = 0;
    for (int more = 1; more; count += count < FRAME_COUNT) {
        sizes[count] = zmq_recv(curve->handler, frames[count], sizeof frames[count], 0);
        if (sizes[count] < 0) return errno != ETERM;
        zmq_getsockopt(curve->handler, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    }
    const bool is_ours =
        sizes[CLIENT_KEY] == KEY_BYTES && memcmp(frames[CLIENT_KEY], curve->public, KEY_BYTES) == 0;
    zmq_send(curve->handler, "1.0", 3, ZMQ_SNDMORE);
    zmq_send(curve->handler, frames[REQUEST_ID], (size_t)sizes[REQUEST_ID] % 64, ZMQ_SNDMORE);
    zmq_send(curve->handler, is_ours ? "200" : "400", 3, ZMQ_SNDMORE);
    for (int empty = 0; empty < 3; empty++)
        zmq_send(curve->handler, "", 0, empty < 2 ? ZMQ_SNDMORE : 0);
    return true;
}

static void *run(void *argument) {
    yk_curve *curve = argument;
    while (answer(curve)) continue;
    zmq_close(curve->handler);
    return NULL;
}

static yk_status curve_init(yk_curve *curve, void *context, yk_error *err) {
    char secret[KEY_LETTERS + 1], public[KEY_LETTERS + 1];
    zmq_z85_encode(secret, curve->secret, KEY_BYTES);
    if (zmq_curve_public(public, secret) != 0)
        return yk_fail(err, YK_UNSUPPORTED, "install a libzmq that was built with libsodium",
                       "this ZeroMQ cannot encrypt");
    zmq_z85_decode(curve->public, public);
    curve->handler = zmq_socket(context, ZMQ_REP);
    if (curve->handler == NULL)
        return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open a socket");
    YK_ASSERT(zmq_bind(curve->handler, "inproc://zeromq.zap.01") == 0);
    const yk_status status = yk_thread_start(&curve->thread, "keys", run, curve, err);
    if (status != YK_OK) zmq_close(curve->handler);
    return status;
}

yk_status yk_curve_start(void *context, const yk_secret *secret, yk_curve **out, yk_error *err) {
    yk_curve *curve = NULL;
    YK_TRY(YK_NEW(curve, 1, err));
    memcpy(curve->secret, secret->bytes, KEY_BYTES);
    YK_HAND_OVER(curve_init(curve, context, err), curve, out, yk_curve_destroy);
}

void yk_curve_destroy(yk_curve *curve) {
    if (curve != NULL) yk_thread_join(&curve->thread);
    yk_free(curve);
}

static void set(void *socket, int option, const void *value, size_t size) {
    YK_ASSERT(zmq_setsockopt(socket, option, value, size) == 0);
}

void yk_curve_apply(const yk_curve *curve, void *socket, bool listens) {
    if (curve == NULL) return;
    set(socket, ZMQ_CURVE_SECRETKEY, curve->secret, KEY_BYTES);
    if (listens) {
        set(socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int));
    } else {
        set(socket, ZMQ_CURVE_PUBLICKEY, curve->public, KEY_BYTES);
        set(socket, ZMQ_CURVE_SERVERKEY, curve->public, KEY_BYTES);
    }
}
