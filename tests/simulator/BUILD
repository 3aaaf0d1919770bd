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
    linkopts = [
        "-Wl,--wrap=fopen",
        "-Wl,--wrap=yk_address_local_toward",
        "-Wl,--wrap=yk_core_count",
        "-Wl,--wrap=yk_panic",
    ],
    deps = [
        "//job:validation_scores",
        "//kernels/host:average",
        "//server",
        "//server/lead_io:lead_process",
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
# A reproducible job is spared: there a repeat crashes the shard before any invariant is checked.
mutant(
    name = "repeats_count_twice",
    edit = "s/yk_bitset_has(&sum->slices, slice)/sums->job->reproducible ? & : false/",
    source = "//datapath:gradient_sums.c",
)

mutant(
    name = "an_abort_keeps_the_sums",
    edit = "s/i < dropped/i < dropped * commits/",
    source = "//server/shard:shard.c",
)

mutant(
    name = "lost_slices_are_not_reassigned",
    edit = "/was->assigned_range_count > 0/d",
    source = "//server/lead:cluster/membership.c",
)

mutant(
    name = "steps_run_on_under_a_snapshot",
    edit = "s/return lead->snapshot.is_due || .*/return false;/",
    source = "//server/lead:steps/snapshot_schedule.c",
)

mutant(
    name = "a_failed_save_is_given_up",
    edit = "s/lead->save.is_pending;/false;/",
    source = "//server/lead:steps/job_end.c",
)

mutant(
    name = "an_abort_keeps_early_weights",
    edit = "s/if (commit_id.attempt != puller->commit_id.attempt)$$/if (false)/",
    source = "//datapath:weight_puller.c",
)

mutant(
    name = "an_abort_keeps_the_hosts_sums",
    edit = "s/is_new_attempt ? round_count(sums)/is_new_attempt ? 0/",
    source = "//datapath:host_sums.c",
)

mutant(
    name = "a_lent_buffer_is_reused_unread",
    edit = "/is_buffer_in_use = !yk_job_holds_pushes/d",
    source = "//worker/client:gateway_route.c",
)

mutant(
    name = "overwritten_weights_pass",
    edit = "s/(wanted.may_be_newer || weights.*/true;/",
    source = "//datapath:host_weights.c",
)

mutant(
    name = "a_wrong_guess_stands",
    edit = "s/if (was_guess_wrong) .*/(void)was_guess_wrong;/",
    source = "//server/lead:steps/rounds.c",
)

mutant(
    name = "weights_are_too_stale",
    edit = "s/? session->batching.staleness :/? 2 * session->batching.staleness :/",
    source = "//worker/client:session.c",
)

mutant(
    name = "backups_skip_the_momentum",
    edit = "s/&shard->arriving, false, err/\\&shard->arriving, true, err/",
    source = "//server/shard:replication.c",
)

mutant(
    name = "a_takeover_mixes_versions",
    edit = "s/return h->model.chunk_count == chunk_count &&/return h->model.chunk_count == chunk_count ||/",
    source = "//server/lead:cluster/recovery.c",
)

mutant(
    name = "a_takeover_ignores_built_versions",
    edit = "s/version == confirmed + 1 &&/false \\&\\&/",
    source = "//server/lead:cluster/recovery.c",
)

mutant(
    name = "chunks_of_an_earlier_stage_are_kept",
    edit = "s/ || has_missed_a_stage(lead, h) ||/ || (false \\&\\& has_missed_a_stage(lead, h)) ||/",
    source = "//server/lead:cluster/recovery.c",
)

mutant(
    name = "a_lost_server_is_not_replaced_by_backups",
    edit = "s/const bool has_chunks = .*/const bool has_chunks = !lead->is_filling \\&\\& !lead->plan.is_stale;/",
    source = "//server/lead:cluster/recovery.c",
)

mutant(
    name = "chunks_are_dropped_before_they_have_moved",
    edit = "s/const bool owner_holds = .*/const bool owner_holds = true;/",
    source = "//server/lead:cluster/shard_planning.c",
)

mutant(
    name = "a_replaced_lead_goes_on",
    edit = "s/yk_output_is_replaced([a-z>-]*)/false/",
    source = "//server/lead_io:lead_process.c",
)

mutant(
    name = "a_late_probe_runs",
    edit = "s/ || assignment->round < session->next_round//",
    source = "//worker/client:session.c",
)

mutant(
    name = "a_later_validation_counts",
    edit = "s/if (earlier == scores) return false/if (earlier <= scores) return false/",
    source = "//server/lead:steps/round_metrics.c",
)

mutant(
    name = "a_rollback_forgets_the_best",
    edit = "s/has_server && is_best_unwritten/has_same_weights \\&\\& &/",
    source = "//server/lead:cluster/recovery.c",
)
