#include "proto/header_codec.h"

#include <string.h>

#include "base/release.h"
#include "tests/support/check.h"

/* Decodes a Hello from a process of this name and build. A null `release` is this build's. */
static yk_status greet(const char *name, const char *release, uint32_t protocol) {
    static _Alignas(max_align_t) char memory[4096];
    yk_decode_arena arena = {memory, sizeof memory, 0};
    Yk__Hello hello = YK__HELLO__INIT;
    hello.name = (char *)name;
    Yk__Message sent = yk_header_wrap((yk_message_header){0}, &hello.base);
    sent.protocol = protocol;
    if (release != NULL) sent.release = (char *)release;
    uint8_t header[256];
    const Yk__Message *received = NULL;
    return yk_header_decode((yk_bytes){header, yk__message__pack(&sent, header)}, &arena, &received,
                            test_error);
}

TEST(the_same_build_is_accepted) { assert_ok(greet("gpu2", NULL, YK_PROTOCOL_VERSION)); }

TEST(an_older_build_is_told_to_upgrade) {
    assert_fails(greet("gpu2", "0.1.10", YK_PROTOCOL_VERSION), YK_PROTOCOL,
                 "gpu2 has an older Yoke (version 0.1.10, ");
    assert_non_null(strstr(test_error->cause, yk_release));
    assert_string_equal(test_error->remedy, "upgrade Yoke to the job's build on the host of gpu2");
    assert_fails(greet("gpu2", "", 7), YK_PROTOCOL, "gpu2 has an older Yoke (protocol 7)");
    assert_fails(greet("gpu2", NULL, YK_PROTOCOL_VERSION - 1), YK_PROTOCOL, "an older Yoke");
}

TEST(a_newer_build_is_told_to_upgrade_the_job) {
    assert_fails(greet("gpu2", "100.0.0", YK_PROTOCOL_VERSION), YK_PROTOCOL,
                 "gpu2 has a newer Yoke (version 100.0.0, ");
    assert_non_null(strstr(test_error->remedy, "upgrade Yoke on the job's hosts"));
    assert_fails(greet("gpu2", NULL, YK_PROTOCOL_VERSION + 1), YK_PROTOCOL, "a newer Yoke");
}

TEST(control_characters_are_not_repeated) {
    assert_fails(greet("a\033[2J", "0\n", 1), YK_PROTOCOL,
                 "the connecting process has an older Yoke (protocol 1)");
}

TEST_MAIN(RUN(the_same_build_is_accepted), RUN(an_older_build_is_told_to_upgrade),
          RUN(a_newer_build_is_told_to_upgrade_the_job), RUN(control_characters_are_not_repeated))
