load(":mutant.bzl", "mutant")

package(default_testonly = True)

# Its objects come before the product's libraries, so the linker takes its clock, threads, sockets
# and files, and never looks at the real ones.
cc_library(
    name = "simulator",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    deps = [
        "//server",
        "//server:leader",
        "//tests/support:fixtures",
        "//tests/support:toy",
        "//worker/client",
    ],
    alwayslink = True,
)

cc_test(
    name = "simulator_test",
    size = "small",
    deps = [":simulator"],
)

# test_mutants.py shows that the simulator catches each of these.
mutant(
    name = "repeats_count_twice",
    edit = "s/yk_bitset_has(&p->slices, slice)/false/",
    source = "//server:shard.c",
)

mutant(
    name = "an_abort_keeps_the_sums",
    edit = "s/^    shard->moment = moment;/&\\n    if (!commits) return YK_OK;/",
    source = "//server:shard.c",
)

mutant(
    name = "lost_slices_are_not_dealt_again",
    edit = "/yk_dealing_involves(was)/d",
    source = "//server/lead:members.c",
)

mutant(
    name = "steps_run_on_under_a_snapshot",
    edit = "s/return lead->snapshot.is_due || .*/return false;/",
    source = "//server/lead:snapshots.c",
)

mutant(
    name = "an_abort_keeps_early_weights",
    edit = "/yk_inventory_clear(.*version > 0)/d",
    source = "//worker/client:session.c",
)
