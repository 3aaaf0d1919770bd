#include "worker/graph/port_set.h"

#define CALL(set, slot, ...) (set)->backend->call->slot((set)->backend, __VA_ARGS__)

static int first_port(bool is_fed, yk_place place) {
    _Static_assert(YK_PORT_SAMPLES == 0, "the pinned ports start after the samples");
    return is_fed && place == YK_PINNED ? YK_PORT_SAMPLES + 1 : YK_PORT_SAMPLES;
}

static size_t padded_bytes(const size_t *port_bytes, int first, int end) {
    size_t total = 0;
    for (int port = first; port < end; port++) total += yk_round_up(port_bytes[port], YK_ALIGNMENT);
    return total;
}

size_t yk_port_set_bytes(const size_t port_bytes[YK_PORT_COUNT], bool is_fed, yk_place place) {
    return padded_bytes(port_bytes, first_port(is_fed, place), YK_PORT_COUNT);
}

static size_t offset_of(const yk_port_set *set, const yk_program *program, int port,
                        yk_place place) {
    return padded_bytes(program->port_bytes, first_port(set->is_fed, place), port);
}

yk_span yk_port_set_port(const yk_port_set *set, const yk_program *program, yk_port port,
                         yk_place place) {
    if ((int)port < first_port(set->is_fed, place)) return (yk_span){0};
    return yk_span_part(set->memory[place], offset_of(set, program, port, place),
                        program->port_bytes[port]);
}

/* Copies the ports from `first` up to `end`, with their padding. */
static yk_status copy_ports(yk_port_set *set, yk_stream stream, int first, int end, yk_error *err) {
    const size_t size_bytes = padded_bytes(set->program->port_bytes, first, end);
    yk_span spans[2];
    for (yk_place place = YK_DEVICE; place <= YK_PINNED; place++)
        spans[place] = yk_span_part(set->memory[place], offset_of(set, set->program, first, place),
                                    size_bytes);
    const bool is_up = stream == YK_UPLOAD;
    set->is_busy = true;
    if (size_bytes > 0)
        YK_TRY(CALL(set, copy, stream, spans[is_up ? YK_DEVICE : YK_PINNED],
                    spans[is_up ? YK_PINNED : YK_DEVICE], err));
    return CALL(set, record, stream, set->done, err);
}

yk_status yk_port_set_send(yk_port_set *set, yk_error *err) {
    if (set->is_sent) return YK_OK;
    set->is_sent = true;
    return copy_ports(set, YK_UPLOAD, first_port(set->is_fed, YK_PINNED), YK_FIRST_OUTPUT_PORT,
                      err);
}

yk_status yk_port_set_receive(yk_port_set *set, yk_error *err) {
    return copy_ports(set, YK_DOWNLOAD, YK_FIRST_OUTPUT_PORT, YK_PORT_COUNT, err);
}

yk_status yk_port_set_wait(yk_port_set *set, yk_error *err) {
    if (set->is_busy) YK_TRY(CALL(set, block, set->done, err));
    set->is_busy = false;
    return YK_OK;
}
