"""Checks that each deliberate bug in BUILD makes some seed fail, and that the seed replays."""

import os
import re
import subprocess

import pytest

from tests.support.project import DEADLINE_S, ROOT

BREACHES = (
    "is wrong after step|not of its samples|no good reason|too stale|has not ended|unsaved"
    "|has cost the steps|a replaced lead has written|out of turn"
)

# The rules that too few seeds put to the test have a range of their own.
RARE_SEEDS = {
    "chunks_of_an_earlier_stage_are_kept": "11100:100",
    "a_late_probe_runs": "90790:10",
    "a_later_validation_counts": "58490:10",
    "a_rollback_forgets_the_best": "72440:10",
}


def simulate(program, seeds, folder):
    env = os.environ | {"YOKE_SEEDS": seeds, "TEST_TMPDIR": str(folder)}
    path = ROOT / "bazel-bin/tests/simulator" / program
    return subprocess.run([path], env=env, capture_output=True, text=True, timeout=DEADLINE_S)


@pytest.mark.parametrize(
    "mutant",
    [
        "repeats_count_twice",
        "an_abort_keeps_the_sums",
        "lost_slices_are_not_reassigned",
        "steps_run_on_under_a_snapshot",
        "a_failed_save_is_given_up",
        "an_abort_keeps_early_weights",
        "an_abort_keeps_the_hosts_sums",
        "a_lent_buffer_is_reused_unread",
        "overwritten_weights_pass",
        "a_wrong_guess_stands",
        "weights_are_too_stale",
        "backups_skip_the_momentum",
        "a_takeover_mixes_versions",
        "a_takeover_ignores_built_versions",
        "a_lost_server_is_not_replaced_by_backups",
        "chunks_are_dropped_before_they_have_moved",
        "a_replaced_lead_goes_on",
        *RARE_SEEDS,
    ],
)
def test_the_broken_rule_is_caught(tmp_path, mutant):
    complaint = simulate(mutant, RARE_SEEDS.get(mutant, "0:1000"), tmp_path).stderr
    assert re.search(BREACHES, complaint)
    seed = re.search(r"YOKE_SEEDS=(\d+:1)", complaint)[1]
    assert simulate(mutant, seed, tmp_path).stderr.endswith(complaint)
    assert simulate("simulator_test", seed, tmp_path).returncode == 0
