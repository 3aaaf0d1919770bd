/* One thread's rates for a server's arithmetic, beside memcpy's: rates [MiB of each array].
 *
 * Each pass goes through arrays far larger than the caches a chunk at a time, as a server does. The
 * operations take turns, and each one's best pass counts. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "kernels/host/codec.h"
#include "kernels/host/optimizer.h"

enum { CHUNK = 64 << 10, PASSES = 5, ARRAYS = 8 };

typedef struct {
    const yk_host_math *math;
    const yk_host_codecs *codecs;
    yk_codec codec;
    float *gradient;
    uint8_t *code;
    yk_trained_state from, to;
} chunk;

static void copy(const chunk *c) { memcpy(c->to.weights, c->gradient, CHUNK * sizeof(float)); }
static void sum(const chunk *c) { c->math->add(c->to.weights, c->gradient, CHUNK); }

static void update(const chunk *c, yk_optimizer_name name, int moments) {
    const yk_optimizer optimizer = {
        name,        .lr = 0.01,           .momentum = 0.9,        .beta2 = 0.999,
        .eps = 1e-8, .weight_decay = 0.01, .moment_count = moments};
    yk_optimizer_apply(c->math, &optimizer, (yk_gradient){c->gradient, CHUNK, 0.5, 10}, c->from,
                       c->to);
}

static void sgd(const chunk *c) { update(c, YK_SGD, 1); }
static void adamw(const chunk *c) { update(c, YK_ADAMW, 2); }

static void encode(const chunk *c) {
    c->codecs->encode(c->codec, c->code, c->to.moments[0], c->gradient, CHUNK);
}

static void decode(const chunk *c) {
    c->codecs->decode(c->codec, c->code, c->to.weights, c->to.weights, CHUNK);
}

static void chase(const chunk *c) {
    c->codecs->chase(c->codec, c->code, c->to.weights, c->from.weights, c->gradient, CHUNK);
}

static const struct {
    const char *name;
    void (*run)(const chunk *);
    yk_codec codec;
    int touched_bytes; /* Read and written for each value. */
} operations[] = {
    {"memcpy", copy, YK_CODEC_NONE, 8},
    {"sum", sum, YK_CODEC_NONE, 12},
    {"SGD with momentum", sgd, YK_CODEC_NONE, 20},
    {"AdamW", adamw, YK_CODEC_NONE, 28},
    {"bf16, code a push", encode, YK_CODEC_BF16, 14},
    {"bf16, decode and sum", decode, YK_CODEC_BF16, 10},
    {"bf16, code a pull", chase, YK_CODEC_BF16, 14},
    {"int8, code a push", encode, YK_CODEC_INT8, 13},
    {"int8, decode and sum", decode, YK_CODEC_INT8, 9},
    {"int8, code a pull", chase, YK_CODEC_INT8, 13},
};

static double time_pass(size_t operation, float *memory, size_t count) {
    chunk c = {yk_host_math_for(yk_isa_best()), yk_host_codecs_for(yk_isa_best()),
               .codec = operations[operation].codec};
    const double start_s = yk_now_seconds();
    for (float *at = memory; at < memory + count; at += CHUNK) {
        c.gradient = at;
        c.from = (yk_trained_state){at + count, {at + 2 * count, at + 3 * count}};
        c.to = (yk_trained_state){at + 4 * count, {at + 5 * count, at + 6 * count}};
        c.code = (uint8_t *)(at + 7 * count);
        operations[operation].run(&c);
    }
    return yk_now_seconds() - start_s;
}

static void measure(float *memory, size_t count) {
    double rates[YK_COUNT(operations)] = {0}; /* In 10^9 values a second. */
    for (size_t i = 0; i < ARRAYS * count; i++) memory[i] = 1 + (float)(i % 1021) / 1024;
    for (int pass = 0; pass < PASSES; pass++)
        for (size_t i = 0; i < YK_COUNT(operations); i++)
            rates[i] = fmax(rates[i], (double)count / 1e9 / time_pass(i, memory, count));
    printf("%-21s %12s %8s %14s %8s\n", yk_isa_name(yk_isa_best()), "fp32 values", "speed",
           "memory traffic", "speed");
    for (size_t i = 0; i < YK_COUNT(operations); i++) {
        const double traffic = rates[i] * operations[i].touched_bytes;
        printf("%-21s %7.1f GB/s %7.2fx %9.1f GB/s %7.2fx\n", operations[i].name,
               rates[i] * sizeof(float), rates[i] / rates[0], traffic,
               traffic / rates[0] / operations[0].touched_bytes);
    }
}

static yk_status run(const char *size, yk_error *err) {
    int64_t mib = 256;
    if (size != NULL && (!yk_parse_integer(size, &mib) || mib < 1 || mib > 4096))
        return yk_fail(err, YK_BAD_INPUT, "give it MiB, from 1 to 4096",
                       "an array's size cannot be \"%.100s\"", size);
    const size_t bytes = (size_t)mib * YK_MIB;
    void *memory = NULL;
    YK_TRY(yk_pages_map(ARRAYS * bytes, &memory, err));
    measure(memory, bytes / sizeof(float));
    yk_pages_unmap(memory, ARRAYS * bytes);
    return YK_OK;
}

int main(int count, char **words) {
    yk_error err;
    if (run(count > 1 ? words[1] : NULL, &err) == YK_OK) return 0;
    yk_log_error(&err);
    return 2;
}
