#include "base/blob.h"

#include <string.h>

#include "tests/support/check.h"

TEST(a_writer_reuses_its_bytes_unless_a_send_still_holds_them) {
    yk_blob *blob = NULL;
    assert_ok(yk_blob_renew(&blob, 100, test_error));
    const yk_blob *first = blob;
    assert_ok(yk_blob_renew(&blob, 100, test_error));
    assert_ptr_equal(blob, first);

    memset(blob->bytes, 1, 100);
    yk_blob *being_sent = yk_blob_retain(blob);
    assert_ok(yk_blob_renew(&blob, 100, test_error));
    memset(blob->bytes, 2, 100);
    assert_int_equal(((char *)being_sent->bytes)[99], 1);
    yk_blob_release(being_sent);
    yk_blob_release(blob);
}

TEST_MAIN(RUN(a_writer_reuses_its_bytes_unless_a_send_still_holds_them))
